package rollout

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"telltale/internal/base/finding"
	"telltale/internal/compiler/engine"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// plane is a control plane without a network, on synctest's clock.
type plane struct {
	*Rollout
	t      *testing.T
	proxy  *engine.Session
	stop   func()
	logged *bytes.Buffer
}

func start(t *testing.T, stateDir string, manifests ...string) *plane {
	t.Helper()
	p := open(t, stateDir)
	p.apply(manifests...)
	return p
}

// open returns a plane that has yet to get its first load.
func open(t *testing.T, stateDir string) *plane {
	t.Helper()
	return openWith(t, Options{StateDir: stateDir})
}

func openWith(t *testing.T, options Options) *plane {
	t.Helper()
	logged := new(bytes.Buffer)
	options.Grace, options.Logger = DefaultGrace, slog.New(slog.NewTextHandler(io.MultiWriter(t.Output(), logged), nil))
	r, err := New(engine.New(mesh.Options{}), options)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	go r.Run(ctx)
	p := &plane{Rollout: r, t: t, logged: logged, stop: func() { cancel(); synctest.Wait() }}
	t.Cleanup(p.stop)
	return p
}

func (p *plane) connect() *plane {
	p.t.Helper()
	var err error
	if p.proxy, err = p.engine.Connect(&corev3.Node{Id: "sidecar~10.0.0.9~web.shop~shop.svc.cluster.local"}, func() {}); err != nil {
		p.t.Fatal(err)
	}
	p.config()
	synctest.Wait()
	return p
}

// apply puts each manifest in a file named for its first line, a comment.
func (p *plane) apply(manifests ...string) {
	var update resource.Update
	for _, text := range manifests {
		name, _, _ := strings.Cut(strings.TrimPrefix(text, "# "), "\n")
		objects, unreadable := resource.Parse(name, []byte(text), resource.Options{Namespace: "shop"})
		update.Upserts, update.Unreadable = append(update.Upserts, objects...), append(update.Unreadable, unreadable...)
	}
	p.Update(update)
	synctest.Wait()
}

func (p *plane) delete(kind, name string) {
	p.Update(resource.Update{Batch: resource.Batch{Deletes: []finding.Ref{{Kind: kind, Namespace: "shop", Name: name}}}})
	synctest.Wait()
}

func (p *plane) config() *engine.Config {
	p.t.Helper()
	config, err := p.proxy.Config()
	if err != nil {
		p.t.Fatal(err)
	}
	return config
}

// expect checks which words the proxy's resources of a type hold; a leading ! means that a word must be absent.
func (p *plane) expect(t compiled.Type, words ...string) {
	p.t.Helper()
	var all []byte
	for r := range p.config().Snapshot[t].All() {
		all = append(all, r.Bytes()...)
	}
	for _, word := range words {
		if bare, absent := strings.CutPrefix(word, "!"); bytes.Contains(all, []byte(bare)) == absent {
			p.t.Errorf("%s does not meet %q", t, word)
		}
	}
}

func (p *plane) expectHolds(want ...string) {
	p.t.Helper()
	var got []string
	for _, h := range p.Holds() {
		got = append(got, fmt.Sprintf("%s %s %s", h.Object.Kind, h.Reason, h.Effect))
		if len(h.Findings) == 0 || h.Findings[0].Line == 0 {
			p.t.Errorf("the hold on %s names no line: %v", h.Object, h.Findings)
		}
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		p.t.Errorf("holds are %q, want %q", got, want)
	}
}

func istio(group, kind, spec string) string {
	return fmt.Sprintf("# %s.yaml\napiVersion: %s\nkind: %[1]s\nmetadata: {name: cart}\nspec: %[3]s\n", kind, group, spec)
}

const service = `# service.yaml
{apiVersion: v1, kind: Service, metadata: {name: cart}, spec: {clusterIP: 10.96.0.1, ports: [{name: http, port: 80}]}}`

func routeTo(subset string) string {
	return istio("networking.istio.io/v1", "VirtualService",
		"{hosts: [cart], http: [{route: [{destination: {host: cart, subset: "+subset+"}}]}]}")
}

func subsets(policy string, names ...string) string {
	for i, name := range names {
		names[i] = fmt.Sprintf("{name: %s, labels: {version: %[1]s}}", name)
	}
	return istio("networking.istio.io/v1", "DestinationRule",
		"{host: cart, trafficPolicy: {"+cmp.Or(policy, "loadBalancer: {simple: RANDOM}")+"}, subsets: ["+strings.Join(names, ",")+"]}")
}

func policy(action, path string) string {
	return istio("security.istio.io/v1", "AuthorizationPolicy", "{action: "+action+", rules: [{to: [{operation: {paths: ["+path+"]}}]}]}")
}

// filter is accepted with INSERT_FIRST. With ADD it comes after the router.
func filter(operation, name string) string {
	return istio("networking.istio.io/v1alpha3", "EnvoyFilter", `{configPatches: [{applyTo: HTTP_FILTER, patch: {operation: `+operation+
		`, value: {name: `+name+`, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.cors.v3.Cors}}}}]}`)
}

// plugin has no url, and so is invalid.
func plugin(failStrategy string) string {
	return istio("extensions.istio.io/v1alpha1", "WasmPlugin", "{failStrategy: "+failStrategy+"}")
}
