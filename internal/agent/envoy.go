package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	meshconfig "istio.io/api/mesh/v1alpha1"

	"telltale/internal/protocol/pod"
)

// ErrEnvoyExited is in the error of an agent whose Envoy ended unasked.
var ErrEnvoyExited = errors.New("Envoy exited") //nolint:staticcheck // a name

const (
	adminTimeout = 10 * time.Second
	killAfter    = 5 * time.Second
)

func findEnvoy(c *Config, env environment) (string, error) {
	path, err := exec.LookPath(cmp.Or(c.Envoy, env["TELLTALE_ENVOY"], "envoy"))
	if err != nil {
		return "", fmt.Errorf("found no Envoy; put it on PATH, or name it with --envoy or $TELLTALE_ENVOY: %w", err)
	}
	return path, nil
}

// envoy is the child process and its admin port.
type envoy struct {
	addressFile string // Envoy writes its admin address here, since the port may be any free one
	process     *os.Process
	exited      chan struct{}
	state       *os.ProcessState // set before exited is closed
}

func envoyArgs(c *Config, proxy *meshconfig.ProxyConfig, env environment, bootstrapFile, addressFile string) ([]string, error) {
	flushInterval := cmp.Or(proxy.GetFileFlushInterval().AsDuration(), time.Second)
	args := []string{
		"--config-path", cmp.Or(proxy.GetCustomConfigFile(), bootstrapFile),
		"--admin-address-path", addressFile,
		"--concurrency", strconv.Itoa(concurrency(c, proxy)),
		"--drain-time-s", strconv.Itoa(int(max(proxy.GetDrainDuration().GetSeconds(), 1))),
		"--drain-strategy", "immediate",
		"--file-flush-interval-msec", strconv.FormatInt(flushInterval.Milliseconds(), 10),
		"--log-level", cmp.Or(c.EnvoyLogLevel, c.Annotations["sidecar.istio.io/logLevel"], "warning"),
		"--component-log-level", cmp.Or(c.ComponentLogLevel, c.Annotations["sidecar.istio.io/componentLogLevel"], "misc:error"),
		"--disable-hot-restart", "--allow-unknown-static-fields",
	}
	if size := proxy.GetFileFlushMinSizeKb(); size > 0 {
		args = append(args, "--file-flush-min-size-kb", strconv.Itoa(int(size)))
	}
	if c.ip().Is6() {
		args = append(args, "--local-address-ip-version", "v6")
	}
	if file := env["ISTIO_BOOTSTRAP_OVERRIDE"]; file != "" {
		override, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("$ISTIO_BOOTSTRAP_OVERRIDE: %w", err)
		}
		args = append(args, "--config-yaml", string(override))
	}
	return args, nil
}

// concurrency is as asked, with 0 for every core. Unasked it follows the CPU limit, and is 2 for a sidecar that has none.
func concurrency(c *Config, proxy *meshconfig.ProxyConfig) int {
	if c.Concurrency != nil || proxy.GetConcurrency() != nil {
		if asked := orElse(c.Concurrency, int(proxy.GetConcurrency().GetValue())); asked > 0 {
			return asked
		}
		return runtime.NumCPU()
	}
	limit := runtime.GOMAXPROCS(0) // Go reads the cgroup's limit
	if c.Router || limit < runtime.NumCPU() {
		return limit
	}
	return min(limit, 2)
}

func (e *envoy) start(binary string, args []string, env environment) error {
	if err := os.Remove(e.addressFile); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	cmd := exec.Command(binary, args...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr // access logs, and Envoy's own
	for key, value := range env {
		cmd.Env = append(cmd.Env, key+"="+value)
	}
	tieToAgent(cmd)
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("starting Envoy: %w", err)
	}
	e.process = cmd.Process
	go func() {
		_ = cmd.Wait() // the state says more
		e.state = cmd.ProcessState
		close(e.exited)
	}()
	return nil
}

func (e *envoy) stop() {
	if err := e.process.Signal(syscall.SIGTERM); err == nil {
		select {
		case <-e.exited:
		case <-time.After(killAfter):
		}
	}
	_ = e.process.Kill() // it has most likely gone
	<-e.exited
}

func (e *envoy) adminAddr() (string, error) {
	address, err := os.ReadFile(e.addressFile)
	if err != nil || len(address) == 0 {
		return "", errors.New("Envoy has not started yet") //nolint:staticcheck // a name
	}
	return string(address), nil
}

// admin returns the body of an admin page. Any status but 200 is an error.
func (e *envoy) admin(ctx context.Context, method, path string) ([]byte, error) {
	address, err := e.adminAddr()
	if err != nil {
		return nil, err
	}
	return fetch(ctx, method, "http://"+address+path)
}

// statsPage opens Envoy's Prometheus page, which may be too large to hold.
func (e *envoy) statsPage(ctx context.Context) (io.ReadCloser, error) {
	address, err := e.adminAddr()
	if err != nil {
		return nil, err
	}
	response, err := send(ctx, http.MethodGet, "http://"+address+pod.StatsPath)
	if err != nil {
		return nil, err
	} else if response.StatusCode != http.StatusOK {
		_, err := bodyOf(response)
		return nil, err
	}
	return response.Body, nil
}

func fetch(ctx context.Context, method, url string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	response, err := send(ctx, method, url)
	if err != nil {
		return nil, err
	}
	return bodyOf(response)
}

func send(ctx context.Context, method, url string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return nil, err
	}
	return (&http.Transport{DisableKeepAlives: true, ResponseHeaderTimeout: adminTimeout}).RoundTrip(request)
}

// bodyOf reads and closes a response's body. Any status but 200 is an error.
func bodyOf(response *http.Response) ([]byte, error) {
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%.200s", cmp.Or(strings.TrimSpace(string(body)), response.Status))
	}
	return body, errors.Join(err, response.Body.Close())
}
