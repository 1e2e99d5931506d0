package wasm

import (
	"context"
	"errors"
	"log/slog"
	"net/http/httptest"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	httpwasm "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/wasm/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"telltale/internal/envoy/wasmconfig"
)

func plugin(name, url, policy string) *discoveryv3.Resource {
	config := &httpwasm.Wasm{}
	must(0, protojson.Unmarshal([]byte(`{"config": {"failurePolicy": "`+policy+`", "vmConfig": {
		"code": {"remote": {"httpUri": {"uri": "`+url+`", "cluster": "_"}}},
		"environmentVariables": {"keyValues": {"MODE": "strict", "`+wasmconfig.PullSecretVariable+`": "hush"}}}}}`), config))
	extension := &corev3.TypedExtensionConfig{Name: name, TypedConfig: must(anypb.New(config))}
	return &discoveryv3.Resource{Name: name, Version: "1", Resource: must(anypb.New(extension))}
}

type startingEnvoy struct{}

func (startingEnvoy) Serving() bool                      { return false }
func (startingEnvoy) OpensListener(context.Context) bool { return true }

func TestAMissingModuleIsRefusedOrSkippedUntilItComes(t *testing.T) {
	there, late := newHost(t, httptest.NewServer, module("one")), newHost(t, httptest.NewServer, nil)
	proxy, sent := NewProxy(NewCache(t.TempDir(), nil), startingEnvoy{}), make(chan *update, 64)
	r := NewRewriter(proxy, true, func(m proto.Message) error {
		sent <- m.(*update)
		return nil
	}, slog.New(slog.DiscardHandler))
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer r.Wait()
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- r.Run(ctx) }()
	forward := func(request *discoveryv3.DeltaDiscoveryRequest) string {
		return string(r.Forward(must(proto.Marshal(request))))
	}
	has := map[string]string{} // the filters that Envoy has been sent
	ack := func(response *update) string {
		for _, resource := range response.GetResources() {
			has[resource.GetName()] = protojson.Format(resource)
		}
		return forward(&discoveryv3.DeltaDiscoveryRequest{ResponseNonce: response.GetNonce()})
	}

	forward(&discoveryv3.DeltaDiscoveryRequest{ResourceNamesSubscribe: []string{"fine", "login", "count"}})
	must(0, r.Offer(ctx, must(proto.Marshal(&update{Nonce: "n1", Resources: []*discoveryv3.Resource{
		plugin("fine", there.URL, "FAIL_CLOSED"), plugin("login", late.URL, "FAIL_CLOSED"), plugin("count", late.URL, "FAIL_OPEN"),
	}}))))
	for {
		select {
		case response := <-sent:
			if answer := ack(response); response.GetNonce() == "n1" {
				if !strings.Contains(answer, "login: fetching") || !strings.Contains(answer, "404") || strings.Contains(answer, "count") {
					t.Errorf("the NACK says %q", answer)
				}
				if has["login"] != "" || !strings.Contains(has["count"], "rbac.v3.RBAC") || !proxy.Incomplete() {
					t.Errorf("with two modules missing, Envoy has %v", has)
				}
				late.file.Store(new(module("two")))
			}
		case err := <-ended:
			if !errors.Is(err, ErrRecovered) || !strings.Contains(has["login"], checksum(module("two"))) || proxy.Incomplete() {
				t.Errorf("the stream ended with %v, and Envoy has %v", err, has)
			}
			if fine := has["fine"]; !strings.Contains(fine, "strict") || strings.Contains(fine, "hush") || strings.Contains(fine, "remote") {
				t.Errorf("want a local module with its own variables and no secret, got %s", fine)
			}
			return
		}
	}
}
