package wasm

import (
	"errors"
	"maps"
	"strings"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// incompleteVersion is no version of the control plane's, so that after a reconnect it sends the real thing again.
const incompleteVersion = "incomplete"

// codec hides the difference between delta and state-of-the-world xDS.
type codec struct{ delta bool }

// An update is a response of either protocol, in delta's shape.
type update = discoveryv3.DeltaDiscoveryResponse

// request is what a Rewriter reads of one of Envoy's.
type request struct {
	nonce      string
	rejection  error
	subscribed map[string]bool // all that Envoy subscribes to after this request
}

func (c codec) decodeResponse(marshalled []byte) (*update, error) {
	u := &update{TypeUrl: TypeURL}
	if c.delta {
		return u, proto.Unmarshal(marshalled, u)
	}
	var world discoveryv3.DiscoveryResponse
	err := proto.Unmarshal(marshalled, &world)
	u.SystemVersionInfo, u.Nonce = world.GetVersionInfo(), world.GetNonce()
	for _, resource := range world.GetResources() {
		u.Resources = append(u.Resources, &discoveryv3.Resource{Resource: resource})
	}
	return u, err
}

func (c codec) encode(u *update, incomplete bool) proto.Message {
	if c.delta {
		return u
	}
	world := &discoveryv3.DiscoveryResponse{TypeUrl: TypeURL, VersionInfo: u.SystemVersionInfo, Nonce: u.Nonce}
	if incomplete {
		world.VersionInfo = incompleteVersion
	}
	for _, resource := range u.Resources {
		world.Resources = append(world.Resources, resource.GetResource())
	}
	return world
}

// decodeRequest takes the subscriptions from before the request, which a delta request changes.
func (c codec) decodeRequest(marshalled []byte, before map[string]bool) (r request, err error) {
	var delta discoveryv3.DeltaDiscoveryRequest
	if c.delta {
		err = proto.Unmarshal(marshalled, &delta)
	} else {
		var world discoveryv3.DiscoveryRequest
		err = proto.Unmarshal(marshalled, &world)
		delta.ResponseNonce, delta.ErrorDetail, delta.ResourceNamesSubscribe = world.ResponseNonce, world.ErrorDetail, world.ResourceNames
	}
	if r.nonce = delta.GetResponseNonce(); delta.GetErrorDetail() != nil {
		r.rejection = errors.New(delta.GetErrorDetail().GetMessage())
	}
	if r.subscribed = map[string]bool{}; c.delta {
		maps.Copy(r.subscribed, before)
	}
	for _, name := range delta.GetResourceNamesUnsubscribe() {
		delete(r.subscribed, name)
	}
	for _, name := range delta.GetResourceNamesSubscribe() {
		r.subscribed[name] = true
	}
	return r, err
}

// withRefusal turns a marshalled ACK into a NACK. Bytes appended to a message are merged into it.
func (c codec) withRefusal(ack []byte, reason string) []byte {
	detail := status.New(codes.Internal, strings.ToValidUTF8(reason, "?")).Proto()
	nack := proto.Message(&discoveryv3.DiscoveryRequest{ErrorDetail: detail})
	if c.delta {
		nack = &discoveryv3.DeltaDiscoveryRequest{ErrorDetail: detail}
	}
	marshalled, _ := proto.MarshalOptions{}.MarshalAppend(ack, nack) // only invalid UTF-8 could fail
	return marshalled
}
