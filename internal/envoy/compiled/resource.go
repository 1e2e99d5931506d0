// Package compiled holds Envoy resources as they leave the compiler: marshalled
// once, named by a hash of their content, and tied to the fields that caused them.
//
// Everything here is immutable and shared between proxies. A resource keeps
// bytes and no message, so whoever decodes one gets a private copy.
package compiled

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"
)

// Type is an xDS resource type.
type Type uint8

// The resource types.
const (
	Cluster Type = iota
	Endpoint
	Secret
	Listener
	Extension
	Route
	NumTypes
)

var types = [NumTypes]struct {
	short  string
	new    func() proto.Message
	pieces string // the repeated field that is kept in pieces
}{
	Cluster:   {"CDS", func() proto.Message { return new(clusterv3.Cluster) }, ""},
	Endpoint:  {"EDS", func() proto.Message { return new(endpointv3.ClusterLoadAssignment) }, ""},
	Secret:    {"SDS", func() proto.Message { return new(tlsv3.Secret) }, ""},
	Listener:  {"LDS", func() proto.Message { return new(listenerv3.Listener) }, "filter_chains"},
	Extension: {"ECDS", func() proto.Message { return new(corev3.TypedExtensionConfig) }, ""},
	Route:     {"RDS", func() proto.Message { return new(routev3.RouteConfiguration) }, "virtual_hosts"},
}

// ListedTypes has every type, in the order in which they are shown to users.
var ListedTypes = [NumTypes]Type{Cluster, Listener, Endpoint, Route, Extension, Secret}

// String is the name of the discovery service, such as CDS.
func (t Type) String() string { return types[t].short }

// URL is the type's name in xDS.
func (t Type) URL() string { return typeURLPrefix + string(proto.MessageName(types[t].new())) }

// Hash identifies content.
type Hash [16]byte

func (h Hash) String() string { return hex.EncodeToString(h[:8]) }

func hashOf(b []byte) Hash {
	sum := sha256.Sum256(b)
	return Hash(sum[:16])
}

// Resource is one xDS resource.
type Resource struct {
	Type Type
	Name string
	Hash Hash // of the content alone; provenance is not part of it
	// Head is the resource marshalled without its Pieces. Head and then the pieces make the whole.
	Head []byte
	// Pieces are a listener's filter chains or a route table's virtual hosts.
	Pieces []*Piece
	Needs  Needs

	marks      packedMarks // of Head
	piecesSize int
}

// Size is the length of the marshalled resource.
func (r *Resource) Size() int { return len(r.Head) + r.piecesSize }

// Bytes is the marshalled resource, which the caller must not modify.
func (r *Resource) Bytes() []byte {
	if len(r.Pieces) == 0 {
		return r.Head
	}
	return AppendPieces(slices.Clip(r.Head), r.Pieces)
}

// Message decodes a private copy of the resource.
func (r *Resource) Message() proto.Message {
	m := types[r.Type].new()
	if err := proto.Unmarshal(r.Bytes(), m); err != nil {
		panic(fmt.Sprintf("compiled: %s %s does not decode: %v", r.Type, r.Name, err))
	}
	return m
}

// Decode is Message for a caller that knows the type.
func Decode[M proto.Message](r *Resource) M { return r.Message().(M) }

// Equal compares content and provenance. Either side may be nil.
func (r *Resource) Equal(o *Resource) bool {
	if r == o || r == nil || o == nil {
		return r == o
	}
	return r.Hash == o.Hash && r.marks == o.marks && slices.EqualFunc(r.Pieces, o.Pieces, (*Piece).Equal)
}

// Equal compares content and provenance. Either side may be nil.
func (p *Piece) Equal(o *Piece) bool {
	if p == o || p == nil || o == nil {
		return p == o
	}
	return p.Hash == o.Hash && p.marks == o.marks
}
