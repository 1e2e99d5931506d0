package compiled

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"pgregory.net/rapid"

	"telltale/internal/base/lists"
)

func httpChain(name, routes string) *listenerv3.FilterChain {
	manager := &hcmv3.HttpConnectionManager{
		StatPrefix: name, RouteSpecifier: &hcmv3.HttpConnectionManager_Rds{Rds: &hcmv3.Rds{RouteConfigName: routes}},
	}
	for i := range 200 {
		manager.HttpFilters = append(manager.HttpFilters, &hcmv3.HttpFilter{Name: fmt.Sprint("filter-", i*i)})
	}
	return &listenerv3.FilterChain{Filters: []*listenerv3.Filter{{ConfigType: &listenerv3.Filter_TypedConfig{TypedConfig: Any(manager)}}}}
}

func TestANamedListenerIsTheSameAsOneCompiledWithTheNames(t *testing.T) {
	listener := func(names WorkloadNames) *Resource {
		head := &listenerv3.Listener{Name: "web", DefaultFilterChain: httpChain(names.Namespace, "80")}
		chains := []*listenerv3.FilterChain{httpChain(names.Service, "80"), httpChain("plain", "80"), httpChain(names.CanonicalName, "81")}
		chains[2].Name = names.CanonicalRevision
		chains[0].Name = "a user's text with " + Placeholders.Service + " in it"
		return JoinListener(head, nil, lists.Map(chains, func(c *listenerv3.FilterChain) *Piece { return SealChain(c, nil) }))
	}
	template := listener(Placeholders)
	rapid.Check(t, func(t *rapid.T) {
		name := func() string { return rapid.StringN(1, 20000, -1).Draw(t, "name") }
		names := WorkloadNames{name(), name(), name(), name()}
		got, want := template.Named(&names), listener(names)
		if !got.Equal(want) || !bytes.Equal(got.Bytes(), want.Bytes()) || got.Size() != want.Size() {
			t.Fatal("the listeners differ")
		}
		if !bytes.Equal(got.Pieces[0].Body(), want.Pieces[0].Body()) || got.Pieces[1] != template.Pieces[1] {
			t.Fatal("a chain differs, or one with no placeholder is not shared")
		}
	})
}

func TestAVariantIsTheSameAsATableJoinedWhole(t *testing.T) {
	host := func(name string) *Piece { return SealVirtualHost(&routev3.VirtualHost{Name: name}, nil) }
	table := func(hosts ...*Piece) *Resource {
		return JoinRoutes(&routev3.RouteConfiguration{Name: "80"}, nil, hosts)
	}
	got, want := table(host("a"), host("b")).WithHosts(map[int]*Piece{1: host("longer")}), table(host("a"), host("longer"))
	if !got.Equal(want) || got.Size() != want.Size() || got.Base.Pieces[1].HostName() != "b" {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAddingAChainEqualsJoiningThemAll(t *testing.T) {
	head := &listenerv3.Listener{Name: "web"}
	first, second := SealChain(httpChain("a", "81"), nil), SealChain(httpChain("b", "80"), nil)
	got, want := JoinListener(head, nil, []*Piece{first}).WithChain(second), JoinListener(head, nil, []*Piece{first, second})
	if !got.Equal(want) || !slices.Equal(got.Needs.Routes, []string{"80", "81"}) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAJoinedVirtualHostIsTheSameAsOneSealedWhole(t *testing.T) {
	host := &routev3.VirtualHost{Name: "shop", Domains: []string{"a", "b"}, RequireTls: routev3.VirtualHost_ALL}
	routes := []*routev3.Route{{Name: "first"}, {Name: "second"}}
	joined := JoinVirtualHost(host, nil, []SealedRoute{
		SealRoute(Marked[*routev3.Route]{Value: routes[0]}), SealRoute(Marked[*routev3.Route]{Value: routes[1]}),
	})
	if host.Routes = routes; !bytes.Equal(joined.Body(), SealVirtualHost(host, nil).Body()) {
		t.Error("the bytes differ")
	}
}
