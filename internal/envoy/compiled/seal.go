package compiled

import (
	"crypto/sha256"
	"fmt"
	"slices"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

const typeURLPrefix = "type.googleapis.com/"

// The numbers of Listener.filter_chains, RouteConfiguration.virtual_hosts and VirtualHost.routes.
const (
	filterChainsField protowire.Number = 3
	virtualHostsField protowire.Number = 2
	routesField       protowire.Number = 3
)

// Any packs m the same way every time, which anypb.New does not.
func Any(m proto.Message) *anypb.Any {
	return &anypb.Any{TypeUrl: typeURLPrefix + string(proto.MessageName(m)), Value: marshal(m)}
}

// marshal cannot fail here: protobuf fails only on invalid UTF-8, which no decoded manifest holds.
func marshal(m proto.Message) []byte {
	b, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	if err != nil {
		panic(fmt.Sprintf("compiled: cannot marshal %s: %v", proto.MessageName(m), err))
	}
	return b
}

// Unmarshal decodes the Head of a resource or the Body of a piece. It cannot fail if M is the type that was sealed.
func Unmarshal[M proto.Message](sealed []byte) M {
	var none M
	m := none.ProtoReflect().Type().New().Interface().(M)
	if err := proto.Unmarshal(sealed, m); err != nil {
		panic(fmt.Sprintf("compiled: %s does not decode: %v", proto.MessageName(m), err))
	}
	return m
}

// Seal marshals a top-level xDS message, which must not be in use elsewhere. The paths of marks start at m.
func Seal(m proto.Message, marks Marks) *Resource {
	switch m := m.(type) {
	case *clusterv3.Cluster:
		return seal(Cluster, m.GetName(), m, marks, nil, clusterNeeds(m))
	case *endpointv3.ClusterLoadAssignment:
		return seal(Endpoint, m.GetClusterName(), m, marks, nil, Needs{})
	case *tlsv3.Secret:
		return seal(Secret, m.GetName(), m, marks, nil, Needs{})
	case *corev3.TypedExtensionConfig:
		return seal(Extension, m.GetName(), m, marks, nil, Needs{})
	case *listenerv3.Listener:
		chains := m.FilterChains
		m.FilterChains = nil
		defer func() { m.FilterChains = chains }()
		head, pieces := split(marks, Listener, chains, SealChain)
		return JoinListener(m, head, pieces)
	case *routev3.RouteConfiguration:
		hosts := m.VirtualHosts
		m.VirtualHosts = nil
		defer func() { m.VirtualHosts = hosts }()
		head, pieces := split(marks, Route, hosts, SealVirtualHost)
		return JoinRoutes(m, head, pieces)
	}
	panic(fmt.Sprintf("compiled: %s is not an xDS resource", proto.MessageName(m)))
}

// SealChain marshals a filter chain for JoinListener. The paths of marks start at the chain.
func SealChain(chain *listenerv3.FilterChain, marks Marks) *Piece {
	p := sealPiece(filterChainsField, marshal(chain), marks)
	p.needs.addChain(chain)
	return p
}

// SealVirtualHost marshals a virtual host for JoinRoutes. The paths of marks start at the host.
func SealVirtualHost(host *routev3.VirtualHost, marks Marks) *Piece {
	return sealPiece(virtualHostsField, marshal(host), marks)
}

// SealedRoute is a marshalled route, with the tag and length that make it an entry of a virtual host.
type SealedRoute = Marked[[]byte]

// SealRoute marshals a route for JoinVirtualHost.
func SealRoute(route Marked[*routev3.Route]) SealedRoute {
	return SealedRoute{Value: entryOf(routesField, marshal(route.Value)), Marks: route.Marks}
}

// JoinVirtualHost is SealVirtualHost for a host whose routes are already sealed, and so not in head. It gives the same bytes.
func JoinVirtualHost(head *routev3.VirtualHost, marks Marks, routes []SealedRoute) *Piece {
	rest := marshal(head)
	var body []byte
	for number, _, size := protowire.ConsumeField(rest); size > 0 && number < routesField; number, _, size = protowire.ConsumeField(rest) {
		body, rest = append(body, rest[:size]...), rest[size:]
	}
	for i, route := range routes {
		body = append(body, route.Value...)
		marks.Nest(Index("routes", i), route.Marks)
	}
	return sealPiece(virtualHostsField, append(body, rest...), marks)
}

// JoinListener seals a listener whose filter chains are already sealed, and so not in head.
func JoinListener(head *listenerv3.Listener, marks Marks, chains []*Piece) *Resource {
	return seal(Listener, head.GetName(), head, marks, chains, listenerNeeds(head, chains))
}

// JoinRoutes seals a route table whose virtual hosts are already sealed, and so not in head.
func JoinRoutes(head *routev3.RouteConfiguration, marks Marks, hosts []*Piece) *Resource {
	return seal(Route, head.GetName(), head, marks, hosts, Needs{})
}

// WithHosts returns the route table with some of its virtual hosts replaced, by index. The two share all else.
func (r *Resource) WithHosts(hosts map[int]*Piece) *Resource {
	if len(hosts) == 0 {
		return r
	}
	variant := *r
	variant.Base, variant.Pieces = r, slices.Clone(r.Pieces)
	for i, host := range hosts {
		variant.Pieces[i], variant.piecesSize = host, variant.piecesSize+host.Size()-r.Pieces[i].Size()
	}
	variant.Hash = hashOfParts(variant.Head, variant.Pieces)
	return &variant
}

// WithChain returns the listener with one more filter chain. The two share all else.
func (r *Resource) WithChain(chain *Piece) *Resource {
	longer := *r
	longer.Template = nil
	longer.Pieces = slices.Concat(r.Pieces, []*Piece{chain})
	longer.piecesSize += chain.Size()
	longer.Needs = Needs{Routes: union(r.Needs.Routes, chain.needs.Routes), Extensions: union(r.Needs.Extensions, chain.needs.Extensions)}
	longer.Hash = hashOfParts(longer.Head, longer.Pieces)
	return &longer
}

func sealPiece(field protowire.Number, body []byte, marks Marks) *Piece {
	b := entryOf(field, body)
	return &Piece{bytes: b, size: len(b), Hash: hashOf(b), marks: marks.pack()}
}

func entryOf(field protowire.Number, body []byte) []byte {
	b := make([]byte, 0, protowire.SizeTag(field)+protowire.SizeBytes(len(body)))
	return protowire.AppendBytes(protowire.AppendTag(b, field, protowire.BytesType), body)
}

func seal(t Type, name string, head proto.Message, marks Marks, pieces []*Piece, needs Needs) *Resource {
	b := marshal(head)
	return &Resource{
		Type: t, Name: name, Hash: hashOfParts(b, pieces), Head: b, Pieces: pieces, Needs: needs, marks: marks.pack(),
		piecesSize: sizeOf(pieces),
	}
}

func hashOfParts(head []byte, pieces []*Piece) Hash {
	hash := hashOf(head)
	if len(pieces) == 0 {
		return hash
	}
	all := sha256.New()
	_, _ = all.Write(hash[:]) // it never fails
	for _, p := range pieces {
		_, _ = all.Write(p.Hash[:])
	}
	var sum [sha256.Size]byte
	return Hash(all.Sum(sum[:0]))
}

// split seals each entry with the marks that fall inside it, and returns the other marks.
func split[M proto.Message](marks Marks, t Type, entries []M, seal func(M, Marks) *Piece) (Marks, []*Piece) {
	var head Marks
	inside := make([]Marks, len(entries))
	for _, mark := range marks {
		if i, rest, ok := cutIndex(mark.Path, types[t].pieces); ok && i < len(entries) {
			inside[i].Add(rest, mark.Origin)
		} else {
			head = append(head, mark)
		}
	}
	pieces := make([]*Piece, len(entries))
	for i, entry := range entries {
		pieces[i] = seal(entry, inside[i])
	}
	return head, pieces
}
