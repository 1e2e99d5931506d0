package debugapi

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"

	"telltale/internal/base/finding"
)

func TestStatusHasEachReplicasHoldsOnce(t *testing.T) {
	waiting := Hold{Object: finding.Ref{Kind: "VirtualService", Namespace: "shop", Name: "cart"}, Reason: "waiting"}
	rejected := Hold{Object: finding.Ref{Kind: "EnvoyFilter", Namespace: "shop", Name: "late"}, Reason: "rejected"}
	var client Client
	for _, status := range []Status{{Holds: []Hold{waiting}}, {Holds: []Hold{rejected, waiting}, Unsaved: "full"}} {
		replica := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(status) }))
		t.Cleanup(replica.Close)
		client.Servers = append(client.Servers, replica.URL)
	}
	all, err := client.Status(t.Context())
	if err != nil || all.Unsaved != "full" || !reflect.DeepEqual(all.Holds, []Hold{waiting, rejected}) {
		t.Errorf("got %+v, %v", all, err)
	}
}
