package meshload

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protowire"
	securityapi "istio.io/api/security/v1alpha1"

	"telltale/internal/protocol/jointoken"
	"telltale/internal/protocol/pki"
	"telltale/test/testbed"
)

const (
	recompiles = 3
	editPause  = 2 * time.Second // The findings about one edit are still being worked out when the next comes.
	probePause = 50 * time.Millisecond
	meshConfig = "{apiVersion: v1, kind: ConfigMap, metadata: {name: istio, namespace: istio-system}, data: {mesh: 'connectTimeout: %ds'}}"
)

// BenchmarkRecompile times what is urgent through a real server, while an edit of the mesh config changes every cluster of
// 10,000 services. It makes one run, so it is for -benchtime 1x.
func BenchmarkRecompile(b *testing.B) {
	for _, c := range []struct {
		name    string
		scoped  bool
		proxies int
	}{{"scoped", true, 1000}, {"unscoped", false, 4}} {
		b.Run(c.name, func(b *testing.B) {
			shape := Shape{Services: 10_000, Pods: 20_000, Namespaces: 500, Scoped: c.scoped}
			u := startUrgent(b, shape)
			ctx, fail := context.WithCancelCause(b.Context())
			defer fail(nil)
			certificate := probe{"certificate", u.certificate}
			arrivals, start := u.addProxies(ctx, Load{Proxies: c.proxies, Delta: true, Agents: true}, fail)
			u.during(ctx, "first sync", []probe{certificate}, func(ctx context.Context) {
				start()
				for range c.proxies {
					u.next(ctx, arrivals)
				}
			})
			u.addSparePod(ctx)
			var compiled, sent []time.Duration
			u.during(ctx, "no edit", []probe{certificate, {"endpoint", u.endpoint}, {"new stream", u.newStream}}, func(ctx context.Context) {
				for round := range recompiles {
					time.Sleep(editPause)
					first, last := u.recompile(ctx, 1_000_000+round)
					compiled, sent = append(compiled, first), append(sent, last)
					u.enter("checking")
				}
			})
			memory, err := memoryOf(u.server.PID)
			testbed.Must(b, err)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(memory.PeakMiB), "MiB-at-peak")
			b.ReportMetric(median(compiled).Seconds(), "s-to-first-proxy")
			b.ReportMetric(median(sent).Seconds(), "s-to-last-proxy")
			fmt.Printf("\n%s: %+v, %d proxies\n%s", b.Name(), shape, c.proxies, u.table())
		})
	}
}

// probe does one urgent thing, and returns how long the server took over it.
type probe struct {
	name string
	run  func(context.Context) (time.Duration, error)
}

type urgent struct {
	*runner
	b     *testing.B
	serve *testbed.Serve

	token, csr string
	tls        *tls.Config

	mu    sync.Mutex
	stage string                     // what the server is busy with
	times map[string][]time.Duration // by the probe and the stage in which it began
}

func startUrgent(b *testing.B, shape Shape) *urgent {
	u := &urgent{b: b, serve: testbed.NewServe(b), times: map[string][]time.Duration{}}
	mesh, err := NewMesh(shape, Folder(u.serve.ConfigDir))
	testbed.Must(b, err)
	u.serve.Write("mesh-config.yaml", fmt.Sprintf(meshConfig, 1))
	u.serve.Launch()
	await(b, func() error {
		_, err := u.serve.Get("/ready")
		return err
	})
	u.runner = &runner{mesh: mesh, server: Server{Addr: u.serve.XDSAddr, PID: u.serve.PID()}}
	_, err = u.awaitQuiet(b.Context(), startUpWindows)
	testbed.Must(b, err)

	token, code := testbed.Run(b, "token", "create", "--state-dir", u.serve.StateDir, "-n", "ns-1", "--service-account", "svc-1")
	u.token = strings.TrimSpace(token)
	claims, err := jointoken.Read(u.token)
	if err != nil {
		b.Fatalf("token create exited with %d: %v\n%s", code, err, token)
	}
	u.tls = &tls.Config{ServerName: pki.ServerName, RootCAs: x509.NewCertPool()}
	u.tls.RootCAs.AppendCertsFromPEM(claims.RootPEM())
	key, _, err := pki.NewKey()
	testbed.Must(b, err)
	csr, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	testbed.Must(b, err)
	u.csr = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: csr}))
	return u
}

// watcher is the proxy that endpoints are timed to. They are those of its own service.
func (u *urgent) watcher() *proxy { return u.proxies[1] }

// addSparePod adds the Pod that goes in and out of its EndpointSlice.
func (u *urgent) addSparePod(ctx context.Context) {
	u.mesh.addPod(u.watcher().pod.service)
	_, err := u.publish(ctx, 0, nil)
	testbed.Must(u.b, err)
}

func (u *urgent) enter(stage string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.stage = stage
}

// during repeats the probes side by side until act returns.
func (u *urgent) during(ctx context.Context, stage string, probes []probe, act func(context.Context)) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	u.enter(stage)
	var group errgroup.Group
	for _, p := range probes {
		group.Go(func() error { return u.repeat(ctx, p) })
	}
	act(ctx)
	u.enter(over)
	testbed.Must(u.b, group.Wait())
}

const over = "over"

func (u *urgent) repeat(ctx context.Context, p probe) error {
	for {
		time.Sleep(probePause)
		u.mu.Lock()
		stage := u.stage
		if u.mu.Unlock(); stage == over {
			return nil
		}
		took, err := p.run(ctx)
		if err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
		row := fmt.Sprintf("%-12s %-12s", p.name, stage)
		u.mu.Lock()
		u.times[row] = append(u.times[row], took)
		u.mu.Unlock()
	}
}

// recompile changes every cluster, and returns the time until the first proxy has that, and until the last.
func (u *urgent) recompile(ctx context.Context, seconds int) (first, last time.Duration) {
	audience := slices.DeleteFunc(slices.Clone(u.proxies), func(p *proxy) bool { return p == u.watcher() })
	arrivals, marker := make(chan time.Time, len(audience)), protowire.AppendVarint(nil, uint64(seconds))
	for _, p := range audience {
		p.await([]want{{typ: cds, name: p.pod.service.cluster(), marker: marker}}, func() { arrivals <- time.Now() })
	}
	began := time.Now()
	u.serve.Write("mesh-config.yaml", fmt.Sprintf(meshConfig, seconds))
	u.enter("compiling")
	for range audience {
		if last = u.next(ctx, arrivals).Sub(began); first == 0 {
			first = last
			u.enter("sending")
		}
	}
	return first, last
}

func (u *urgent) next(ctx context.Context, arrivals <-chan time.Time) (at time.Time) {
	select {
	case at = <-arrivals:
	case <-ctx.Done():
		u.b.Fatalf("%v\n%s", context.Cause(ctx), u.firstWaiting())
	}
	return at
}

// certificate includes the connection and its handshake, as for an agent that has just started.
func (u *urgent) certificate(ctx context.Context) (time.Duration, error) {
	began := time.Now()
	conn, err := grpc.NewClient("passthrough:///"+u.serve.TLSAddr,
		grpc.WithNoProxy(), grpc.WithTransportCredentials(credentials.NewTLS(u.tls)))
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	_, err = securityapi.NewIstioCertificateServiceClient(conn).CreateCertificate(
		metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+u.token), &securityapi.IstioCertificateRequest{Csr: u.csr})
	return time.Since(began), err
}

// endpoint is from the rename of a file until a connected proxy has the change.
func (u *urgent) endpoint(ctx context.Context) (time.Duration, error) {
	s, arrived := u.watcher().pod.service, make(chan time.Time, 1)
	u.watcher().await([]want{toggleEndpoint(s)[0].want}, func() { arrived <- time.Now() })
	s.documents = nil
	commit, err := u.mesh.stage()
	if err != nil {
		return 0, err
	}
	began := time.Now()
	if err := commit(); err != nil {
		return 0, err
	}
	select {
	case at := <-arrived:
		return at.Sub(began), nil
	case <-ctx.Done():
		return 0, fmt.Errorf("%w\n%s", context.Cause(ctx), u.watcher().lacks())
	}
}

// newStream is from connecting until a further proxy has all four types. It then hangs up.
func (u *urgent) newStream(ctx context.Context) (time.Duration, error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	p, synced := newProxy(u.mesh, u.mesh.pods[len(u.proxies)+2], Load{Delta: true, Agents: true}, new(traffic)), time.Time{}
	p.minEndpoints -= 2 // the spare Pod need not be listed
	p.done = func() {
		synced = time.Now()
		hangUp()
	}
	began := time.Now()
	if err := p.serve(ctx, u.server.Addr); synced.IsZero() {
		return 0, err
	}
	return synced.Sub(began), nil
}

func (u *urgent) table() string {
	var b strings.Builder
	b.WriteString("what         while          times  median ms     95% ms     max ms\n")
	for _, row := range slices.Sorted(maps.Keys(u.times)) {
		times := slices.Sorted(slices.Values(u.times[row]))
		n := len(times)
		fmt.Fprintf(&b, "%s %7d %10.1f %10.1f %10.1f\n", row, n,
			milliseconds(times[n/2]), milliseconds(times[n*95/100]), milliseconds(times[n-1]))
	}
	return b.String()
}
