// Package agent is the process beside each Envoy. It writes the bootstrap, runs
// Envoy, keeps its certificate fresh, relays its xDS stream, and drains it at the end.
//
// The workload's private key is made here and goes only to Envoy, over a Unix
// socket that no other user can open. The agent decides nothing about traffic,
// only when Envoy gets each route and cluster: see package ondemand.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	meshconfig "istio.io/api/mesh/v1alpha1"

	"telltale/internal/agent/cni"
	"telltale/internal/agent/dnsproxy"
	"telltale/internal/agent/ondemand"
	"telltale/internal/agent/sds"
	"telltale/internal/agent/standardstats"
	"telltale/internal/agent/wasm"
	"telltale/internal/base/retry"
)

type agent struct {
	// Fixed before any task starts.
	began       time.Time
	config      *Config
	env         environment
	proxy       *meshconfig.ProxyConfig
	log         *slog.Logger
	plane       *controlPlane
	metrics     *metrics
	secrets     *sds.Server
	selfSigned  *sds.Bundle // only on the plain port
	envoy       *envoy
	wasmFilters *wasm.Proxy
	names       *dnsproxy.Server // nil unless DNS is captured
	loader      *ondemand.Loader // nil if Envoy gets whole config
	appProbes   *appProbes
	appMetrics  *appMetrics // nil if there are none to merge

	tasks      sync.WaitGroup
	reports    standardstats.Reports
	delay      reason // what Envoy's start waits for; empty once it has started
	draining   context.Context
	beginDrain func()
	quit       func()
}

// Run runs an Envoy until ctx ends, and then drains it. If Envoy ends first, the error is ErrEnvoyExited.
func Run(ctx context.Context, config Config, log *slog.Logger) error {
	a := &agent{began: time.Now(), config: &config, env: environmentOf(config.Environ), log: log, secrets: sds.NewServer(log)}
	a.plane = &controlPlane{config: a.config, log: log, clusterID: cmp.Or(a.env["ISTIO_META_CLUSTER_ID"], "Kubernetes")}
	a.metrics = newMetrics(a.plane)
	ctx, a.quit = context.WithCancel(ctx)
	defer a.quit()
	a.draining, a.beginDrain = context.WithCancel(ctx)

	a.delay.set("the agent is starting")
	// Certificates and config must keep coming while Envoy drains.
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	var ownDir string
	defer func() {
		end()
		a.tasks.Wait()
		_ = os.RemoveAll(ownDir) // a temporary folder, or none
	}()

	if err := a.prepare(ctx, life); ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	if config.WorkDir == "" {
		dir, err := os.MkdirTemp("", "telltale-agent-")
		if err != nil {
			return fmt.Errorf("%w; name a folder that can be written with --work-dir", err)
		}
		config.WorkDir, ownDir = dir, dir
	}
	if err := a.start(life); err != nil {
		return err
	}
	return a.supervise(ctx, life)
}

// prepare learns all that Envoy's bootstrap depends on, waiting for the control plane if it must.
func (a *agent) prepare(ctx, life context.Context) (err error) {
	if err = a.config.complete(a.env); err != nil {
		return err
	}
	if err = a.localSettings(); err != nil {
		return err
	}
	if a.config.Envoy, err = findEnvoy(a.config, a.env); err != nil {
		return err
	}
	if err = a.serveHealth(life); err != nil {
		return err
	}
	a.tasks.Go(func() { a.logUntilReady(life) })
	// An injected pod has its settings, and its application's liveness probe must not wait for the control plane.
	if a.injected() {
		err = a.serveStatus(life)
	}
	if err == nil {
		err = a.awaitCapture(ctx)
	}
	if err == nil {
		err = a.firstIdentity(ctx)
	}
	if err != nil || a.injected() {
		return err
	}
	if err = a.remoteSettings(ctx); err != nil {
		return err
	}
	return a.serveStatus(life)
}

// NotCaptured is the state of a pod that waits for the CNI plugin.
const NotCaptured = "the pod's traffic is not captured yet"

// awaitCapture keeps the proxy unready, and so the application from starting, until the CNI plugin has done its work.
func (a *agent) awaitCapture(ctx context.Context) error {
	request := a.config.AwaitCapture
	if request == "" {
		return nil
	}
	defer a.delay.set(a.delay.get())
	return cni.Await(ctx, request, func(reason error) { a.delay.set(NotCaptured + ": " + reason.Error()) })
}

// waitToStart pauses after a failed attempt, which meanwhile is the reason for not being ready.
func (a *agent) waitToStart(ctx context.Context, tries *attempts, err error) bool {
	a.delay.set(tries.problem + ": " + status.Convert(err).Message())
	return retry.Sleep(ctx, tries.failed(err))
}

func (a *agent) start(life context.Context) error {
	a.warnUnsupported()
	a.publish()
	a.addOtherFamily()
	if err := a.serveDNS(life); err != nil {
		return err
	}
	// The folder, not the socket's own mode, keeps other users from the private key.
	dir, err := filepath.Abs(filepath.Join(a.config.WorkDir, "run"))
	if err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.Chmod(dir, 0o700)); err != nil {
		return err
	}
	a.envoy = &envoy{addressFile: filepath.Join(dir, "admin-address"), exited: make(chan struct{})}
	node, err := newNode(a.config, a.proxy, a.proxyEnv())
	if err != nil {
		return err
	}
	socket := filepath.Join(dir, "agent.sock")
	if err := a.serveSocket(life, socket); err != nil {
		return err
	}
	if err := a.startEnvoy(node, dir, socket); err != nil {
		return err
	}
	a.delay.set("")
	a.log.Info("started Envoy", "node", node.GetId(), "pid", a.envoy.process.Pid)
	if a.config.TLSAddr != "" {
		a.tasks.Go(func() { a.rotate(life) })
	}
	if a.config.Group != "" {
		a.tasks.Go(func() { a.stayInGroup(life, node) })
	}
	return nil
}

func (a *agent) serveSocket(life context.Context, socket string) error {
	if other, err := net.Dial("unix", socket); err == nil {
		return errors.Join(fmt.Errorf("another agent is using %s", a.config.WorkDir), other.Close())
	}
	_ = os.Remove(socket) // left by an agent that was killed
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return fmt.Errorf("%w (a socket's path can be only about 100 bytes long; see --work-dir)", err)
	}
	server := grpc.NewServer(grpc.MaxRecvMsgSize(math.MaxInt32))
	a.secrets.Register(server)
	a.reports.Register(server, a.metrics.registry)
	cacheDir := cmp.Or(a.config.WasmCacheDir, filepath.Join(a.config.WorkDir, "wasm"))
	a.wasmFilters = wasm.NewProxy(wasm.NewCache(cacheDir, a.config.InsecureRegistries), a)
	a.loader = a.newLoader()
	(&relay{
		plane: a.plane, envoy: a.envoy, metrics: a.metrics, log: a.log,
		filters: a.wasmFilters, names: a.names, loader: a.loader,
		tries: newAttempts(a.log, "no config from the control plane; Envoy keeps what it has"),
	}).register(server)
	context.AfterFunc(life, server.Stop)
	a.tasks.Go(func() { _ = server.Serve(listener) })
	return nil
}

func (a *agent) startEnvoy(node *corev3.Node, dir, socket string) error {
	adminHost := "127.0.0.1"
	if a.config.ip().IsLoopback() {
		adminHost = a.config.IPs[0]
	}
	// Envoy would share a port that another Envoy has, and the agent might then drain the wrong one.
	adminPort := orElse(a.config.AdminPort, int(a.proxy.GetProxyAdminPort()))
	trial, err := net.Listen("tcp", net.JoinHostPort(adminHost, strconv.Itoa(adminPort)))
	if err != nil {
		return fmt.Errorf("%w; choose another with --admin-port, or 0 for any", err)
	}
	if err := trial.Close(); err != nil {
		return err
	}
	text, err := bootstrap{
		node: node, proxy: a.proxy, annotations: a.config.Annotations, socket: socket, stateOfTheWorld: a.config.StateOfTheWorld,
		adminHost: adminHost, adminPort: adminPort, hostIP: a.env["HOST_IP"],
	}.marshal()
	if err != nil {
		return err
	}
	file := filepath.Join(dir, "bootstrap.json")
	if err := os.WriteFile(file, text, 0o600); err != nil {
		return err
	}
	args, err := envoyArgs(a.config, a.proxy, a.proxyEnv(), file, a.envoy.addressFile)
	if err != nil {
		return err
	}
	return a.envoy.start(a.config.Envoy, args, a.proxyEnv())
}

// supervise waits for a drain, which POST /drain can ask for alone, and then for the end.
func (a *agent) supervise(ctx, life context.Context) error {
	defer a.envoy.stop()
	running, cancel := context.WithCancel(life)
	defer cancel()
	a.tasks.Go(func() {
		<-a.envoy.exited
		cancel()
	})
	if either(a.draining, running) {
		a.drain(running)
	}
	if !either(ctx, running) {
		return fmt.Errorf("%w: %s", ErrEnvoyExited, a.envoy.state)
	}
	a.linger(running)
	// Otherwise Envoy warns of each stream that its own exit closes.
	_, _ = a.envoy.admin(running, http.MethodPost, "/logging?level=error")
	return nil
}

// either waits for one of two contexts to end, and reports whether the first has.
func either(first, second context.Context) bool {
	select {
	case <-first.Done():
	case <-second.Done():
	}
	return first.Err() != nil
}
