package listener

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tcpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	gocmp "github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/txtar"
	"google.golang.org/protobuf/types/known/structpb"

	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/test/testbed"
)

var update = flag.Bool("update", false, "rewrite the goldens in testdata")

// Each file in testdata holds a mesh, and then one section a proxy. The section's name is the
// proxy's app label, the prefixes of the listeners to show, and any node metadata.
func TestListeners(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txtar")
	testbed.Must(t, err)
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txtar"), func(t *testing.T) {
			archive, err := txtar.ParseFile(file)
			testbed.Must(t, err)
			m := newMesh(t, string(archive.Files[0].Data))
			for i, section := range archive.Files[1:] {
				words := strings.Fields(section.Name)
				got := describe(t, Compile(m.graph.Read(), m.proxy(words[0], words[2:]...)), strings.Split(words[1], ","))
				if diff := gocmp.Diff(string(section.Data), got); diff != "" && !*update {
					t.Errorf("%s (-want +got):\n%s", section.Name, diff)
				}
				archive.Files[i+1].Data = []byte(got)
			}
			if *update {
				testbed.Must(t, os.WriteFile(file, txtar.Format(archive), 0o644))
			}
		})
	}
}

type testMesh struct {
	t     testing.TB
	graph *memo.Graph
	store *mesh.Store
}

func newMesh(t testing.TB, manifests string) testMesh {
	g := memo.NewGraph()
	m := testMesh{t, g, mesh.NewStore(g, mesh.Options{})}
	m.apply(manifests)
	return m
}

func (m testMesh) apply(manifests string) {
	m.t.Helper()
	objects, unreadable := resource.Parse("mesh.yaml", []byte(manifests), resource.Options{Namespace: "shop"})
	if len(unreadable) > 0 {
		m.t.Fatal(unreadable)
	}
	for _, o := range objects {
		if o.Invalid {
			m.t.Fatal(o.Findings)
		}
	}
	m.store.Apply(resource.Batch{Upserts: objects})
}

// proxy returns a sidecar at 10.1.0.1 in the namespace shop, unless the KEY=value pairs say otherwise.
func (m testMesh) proxy(app string, pairs ...string) *mesh.Proxy {
	m.t.Helper()
	metadata := map[string]any{"NAMESPACE": "shop", "INSTANCE_IPS": "10.1.0.1", "LABELS": map[string]any{"app": app}}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		metadata[key] = value
	}
	fields, err := structpb.NewStruct(metadata)
	testbed.Must(m.t, err)
	id := fmt.Sprintf("sidecar~%s~%s.%s~%[3]s.svc.cluster.local", metadata["INSTANCE_IPS"], app, metadata["NAMESPACE"])
	p, err := mesh.ParseNode(&corev3.Node{Id: id, Metadata: fields}, mesh.OptionsOf(m.graph.Read()))
	testbed.Must(m.t, err)
	return mesh.Complete(m.graph.Read(), p)
}

// describe writes a line for each listener and chain, with the field to blame for where the chain leads.
func describe(t *testing.T, layers compiled.Layers, prefixes []string) string {
	var text strings.Builder
	for _, r := range slices.SortedFunc(layers.All(), func(a, b *compiled.Resource) int { return cmp.Compare(a.Name, b.Name) }) {
		if !slices.ContainsFunc(prefixes, func(prefix string) bool { return prefix == "*" || strings.HasPrefix(r.Name, prefix) }) {
			continue
		}
		l := compiled.Decode[*listenerv3.Listener](r)
		testbed.Must(t, l.ValidateAll())
		head := []string{l.GetName()}
		if l.GetBindToPort() == nil {
			head = append(head, "bound")
		}
		for _, f := range l.GetListenerFilters() {
			head = append(head, strings.TrimPrefix(f.GetName(), "envoy.filters.listener."))
		}
		fmt.Fprintln(&text, strings.Join(head, " "))
		line := func(match, path string, chain *listenerv3.FilterChain) {
			fmt.Fprintf(&text, "  %s -> %s", match, describeTarget(t, chain))
			for _, origin := range r.Blame(compiled.Index(path+".filters", len(chain.GetFilters())-1) + ".typed_config") {
				fmt.Fprintf(&text, "  (%s %s)", origin.Object.Name, origin.Field)
			}
			fmt.Fprintln(&text)
		}
		for i, chain := range l.GetFilterChains() {
			line(describeMatch(chain.GetFilterChainMatch()), r.PiecePath(i), chain)
		}
		if chain := l.GetDefaultFilterChain(); chain != nil {
			line("else", "default_filter_chain", chain)
		}
	}
	return strings.ReplaceAll(text.String(), ".svc.cluster.local", "")
}

func describeMatch(match *listenerv3.FilterChainMatch) string {
	words := []string{
		match.GetTransportProtocol(), strings.Join(match.GetServerNames(), ","), strings.Join(match.GetApplicationProtocols(), ","),
	}
	if port := match.GetDestinationPort(); port != nil {
		words = slices.Insert(words, 0, fmt.Sprint(":", port.GetValue()))
	}
	for _, subnet := range match.GetPrefixRanges() {
		words = append(words, fmt.Sprint(subnet.GetAddressPrefix(), "/", subnet.GetPrefixLen().GetValue()))
	}
	return cmp.Or(strings.Join(strings.Fields(strings.Join(words, " ")), " "), "all")
}

func describeTarget(t *testing.T, chain *listenerv3.FilterChain) string {
	config, err := chain.GetFilters()[len(chain.GetFilters())-1].GetTypedConfig().UnmarshalNew()
	testbed.Must(t, err)
	var words []string
	if chain.GetTransportSocket() != nil {
		words = append(words, "decrypt")
	}
	switch config := config.(type) {
	case *hcmv3.HttpConnectionManager:
		words = append(words, "http", config.GetRds().GetRouteConfigName()+config.GetRouteConfig().GetName())
	case *tcpv3.TcpProxy:
		words = append(words, config.GetCluster())
		for _, share := range config.GetWeightedClusters().GetClusters() {
			words = append(words, fmt.Sprint(share.GetName(), "=", share.GetWeight()))
		}
		if idle := config.GetIdleTimeout(); idle != nil {
			words = append(words, "idle="+idle.AsDuration().String())
		}
		if len(config.GetHashPolicy()) > 0 {
			words = append(words, "hashed")
		}
		if tunnel := config.GetTunnelingConfig(); tunnel != nil {
			words = append(words, "tunnel="+tunnel.GetHostname())
		}
	}
	return strings.TrimSpace(strings.Join(words, " "))
}
