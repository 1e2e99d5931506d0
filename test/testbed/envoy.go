package testbed

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/encoding/protojson"
)

// EnvoyOptions describe an Envoy that talks to an ADS server directly, with no agent.
type EnvoyOptions struct {
	ADS   string       // host:port, plain text
	Delta bool         // state of the world if false
	Node  *corev3.Node // a sidecar in the namespace default if nil
	// SDSSocket is the Unix socket behind the cluster sds-grpc.
	SDSSocket string
	Args      []string // further flags
}

// Envoy is a running Envoy.
type Envoy struct {
	*Process
	Admin
}

// Envoy waits without limit for listeners and clusters, and takes regexes as large as Istio's does.
const bareBootstrap = `
node: %[1]s
admin: {address: {socket_address: {address: 127.0.0.1, port_value: %[2]d}}}
layered_runtime:
  layers: [{name: static, static_layer: {re2.max_program_size.error_level: 32768}}]
dynamic_resources:
  lds_config: {ads: {}, initial_fetch_timeout: 0s}
  cds_config: {ads: {}, initial_fetch_timeout: 0s}
  ads_config:
    api_type: %[3]s
    set_node_on_first_message_only: true
    grpc_services:
    - envoy_grpc:
        cluster_name: xds-grpc
        retry_policy: {retry_back_off: {base_interval: 0.05s, max_interval: 0.2s}}
static_resources:
  clusters:
  - name: xds-grpc
    typed_extension_protocol_options: %[4]s
    load_assignment:
      cluster_name: xds-grpc
      endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: %[5]q, port_value: %[6]s}}}}]}]
  - name: sds-grpc
    typed_extension_protocol_options: %[4]s
    load_assignment:
      cluster_name: sds-grpc
      endpoints: [{lb_endpoints: [{endpoint: {address: {pipe: {path: %[7]q}}}}]}]
`

const http2Options = `{envoy.extensions.upstreams.http.v3.HttpProtocolOptions: {` +
	`"@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions, ` +
	`explicit_http_config: {http2_protocol_options: {}}}}`

// StartEnvoy starts an Envoy and returns once its admin port answers, which is before it has any config.
func StartEnvoy(t testing.TB, options EnvoyOptions) *Envoy {
	t.Helper()
	binary, dir, adminPort := EnvoyPath(t), ShortTempDir(t), FreePort(t)
	if options.Node == nil {
		options.Node = &corev3.Node{Id: "sidecar~127.0.0.1~test.default~default.svc.cluster.local", Cluster: "test.default"}
	}
	if options.SDSSocket == "" {
		options.SDSSocket = filepath.Join(dir, "sds")
	}
	node, err := protojson.Marshal(options.Node)
	Must(t, err)
	host, port, err := net.SplitHostPort(options.ADS)
	Must(t, err)
	apiType := corev3.ApiConfigSource_GRPC
	if options.Delta {
		apiType = corev3.ApiConfigSource_DELTA_GRPC
	}
	bootstrap := filepath.Join(dir, "bootstrap.yaml")
	WriteFile(t, bootstrap, fmt.Sprintf(bareBootstrap, node, adminPort, apiType, http2Options, host, port, options.SDSSocket))

	args := append([]string{"-c", bootstrap, "--disable-hot-restart", "--concurrency", "1"}, options.Args...)
	envoy := &Envoy{Start(t, "envoy", exec.Command(binary, args...)), Admin{Addr: Loopback(adminPort), Client: NewClient()}}
	envoy.Eventually(func() error {
		_, err := envoy.Get("/server_info")
		return err
	})
	return envoy
}

// Admin is the admin port of an Envoy.
type Admin struct {
	Addr   string
	Client *http.Client
}

// NewClient returns an HTTP client that ignores proxy settings, follows no redirect and keeps no connection.
func NewClient() *http.Client {
	return &http.Client{
		Timeout:       Patience,
		Transport:     &http.Transport{DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// Fetch returns the body at url. Any status but 200 is an error.
func Fetch(client *http.Client, url string) (string, error) {
	response, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", url, response.Status, strings.TrimSpace(string(body)))
	}
	return string(body), err
}

// Get returns an admin page, such as /config_dump.
func (a Admin) Get(path string) (string, error) { return Fetch(a.Client, "http://"+a.Addr+path) }

// Ready returns nil once Envoy has its first config and its workers run.
func (a Admin) Ready() error {
	_, err := a.Get("/ready")
	return err
}

// Stat returns a counter or gauge, such as listener_manager.lds.update_rejected.
func (a Admin) Stat(name string) (int, error) {
	page, err := a.Get("/stats")
	if err != nil {
		return 0, err
	}
	for line := range strings.SplitSeq(page, "\n") {
		if value, ok := strings.CutPrefix(line, name+": "); ok {
			return strconv.Atoi(value)
		}
	}
	return 0, fmt.Errorf("no stat is named %s", name)
}

// GetJSON decodes an admin page into value.
func (a Admin) GetJSON(path string, value any) error {
	page, err := a.Get(path)
	if err != nil {
		return err
	}
	return json.Unmarshal([]byte(page), value)
}
