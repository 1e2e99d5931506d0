package xds

import (
	"crypto/sha256"
	"encoding/hex"
	"hash/maphash"

	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"

	"telltale/internal/base/wire"
	"telltale/internal/envoy/compiled"
)

// response is a DiscoveryResponse or a DeltaDiscoveryResponse, which share their field numbers.
type response struct {
	typ       compiled.Type // NumTypes for what goes to the agent, and not to Envoy
	typeURL   string
	version   string
	nonce     string
	resources []*compiled.Resource
	removed   []string   // delta only
	revisions []revision // route tables that are sent as patches
}

const (
	versionField   protowire.Number = 1
	resourcesField protowire.Number = 2
	typeURLField   protowire.Number = 4
	nonceField     protowire.Number = 5
	removedField   protowire.Number = 6
)

// encode returns the marshalled response as a list of buffers, nearly all of which are shared.
func (sh *shared) encode(r *response, delta bool) mem.BufferSlice {
	head := make([]byte, 0, 128)
	head = wire.Append(head, versionField, r.version)
	head = wire.Append(head, typeURLField, r.typeURL)
	head = wire.Append(head, nonceField, r.nonce)
	for _, name := range r.removed {
		head = wire.Append(head, removedField, name)
	}
	buffers := append(make(mem.BufferSlice, 0, 4+len(r.resources)/32), mem.SliceBuffer(head))
	for _, revision := range r.revisions {
		buffers = append(buffers, mem.SliceBuffer(sh.encodePatch(revision)))
	}
	for rest := r.resources; len(rest) > 0; {
		run := rest[:runLength(rest)]
		rest = rest[len(run):]
		if len(run[0].Pieces) > 0 {
			buffers = sh.appendPieces(buffers, run[0], r.typeURL, delta)
			continue
		}
		key := bundleKey{sh.hashOf(run), r.typ, delta}
		buffers = append(buffers, sh.bundle(key, func() []byte { return entries(run, r.typeURL, delta) }))
	}
	return buffers
}

type bundleKey struct {
	hash  uint64        // with a secret seed
	typ   compiled.Type // NumTypes for pieces
	delta bool
}

func (sh *shared) hashOf(run []*compiled.Resource) uint64 {
	var hash maphash.Hash
	hash.SetSeed(sh.names.seed)
	for _, r := range run {
		_, _ = hash.Write(r.Hash[:]) // it never fails
	}
	return hash.Sum64()
}

// runLength returns how many of the first resources share a buffer: one that has pieces, or about 64 that have none. The cuts
// depend on content and not on position, so lists that differ in one place share all other runs.
func runLength(resources []*compiled.Resource) int {
	for i, r := range resources {
		if len(r.Pieces) > 0 || i > 0 && startsLayer(r.Name, resources[i-1].Name) {
			return max(i, 1)
		}
		if r.Hash[0]%64 == 0 {
			return i + 1
		}
	}
	return len(resources)
}

// startsLayer guesses where a proxy's own resources meet shared ones: names
// start over, or start differently, as "outbound|" after "inbound|".
func startsLayer(name, previous string) bool {
	return name < previous || previous == "" || name[0] != previous[0]
}

// bundle is a run of a response's resources, or of one's pieces, in one buffer, since gRPC is slow with
// thousands of small ones. It is shared by the streams that send it, and outlives them only briefly.
type bundle struct{ mem.SliceBuffer }

func (sh *shared) bundle(key bundleKey, build func() []byte) *bundle {
	if b := sh.bundles.swap(key, nil); b != nil {
		return b
	}
	return sh.bundles.swap(key, sh.recent.get(key, func() *bundle { return &bundle{build()} }, (*bundle).Len))
}

func entries(run []*compiled.Resource, typeURL string, delta bool) []byte {
	size := 0
	for _, r := range run {
		size += entrySize(r, typeURL)
	}
	b := make([]byte, 0, size)
	for _, r := range run {
		b = appendHead(b, r, typeURL, delta)
	}
	return b
}

// appendPieces adds a resource's entry in a response, made of its own pieces.
func (sh *shared) appendPieces(buffers mem.BufferSlice, r *compiled.Resource, typeURL string, delta bool) mem.BufferSlice {
	if len(r.Pieces) < worthCaching {
		pool := mem.DefaultBufferPool() // gRPC gives the buffer back once it is written
		own := pool.Get(entrySize(r, typeURL) - len(r.Head) + r.Size())
		*own = compiled.AppendPieces(appendHead((*own)[:0], r, typeURL, delta), r.Pieces)
		return append(buffers, mem.NewBuffer(own, pool))
	}
	head := appendHead(make([]byte, 0, entrySize(r, typeURL)), r, typeURL, delta)
	body := sh.bodies.swap(r.Hash, nil)
	if body == nil {
		body = sh.bodies.swap(r.Hash, sh.bundlePieces(r.Pieces))
	}
	return append(append(buffers, mem.SliceBuffer(head)), *body...)
}

// bundlePieces puts about 8 pieces in each buffer. The cuts depend on content, so the route tables of different namespaces share most.
func (sh *shared) bundlePieces(pieces []*compiled.Piece) *mem.BufferSlice {
	var body mem.BufferSlice
	var hash maphash.Hash
	hash.SetSeed(sh.names.seed)
	start := 0
	for i, piece := range pieces {
		_, _ = hash.Write(piece.Hash[:]) // it never fails
		if piece.Hash[0]%8 == 0 || i == len(pieces)-1 {
			run := pieces[start : i+1]
			key := bundleKey{hash.Sum64(), compiled.NumTypes, false}
			body = append(body, sh.bundle(key, func() []byte { return compiled.AppendPieces(nil, run) }))
			start = i + 1
			hash.Reset()
		}
	}
	return &body
}

// entrySize is room enough for what appendHead adds.
func entrySize(r *compiled.Resource, typeURL string) int {
	return 64 + len(typeURL) + len(r.Name) + len(r.Head)
}

// appendHead adds an entry of a response's resources, up to where the resource's pieces go.
func appendHead(b []byte, r *compiled.Resource, typeURL string, delta bool) []byte {
	const (
		anyTypeURL, anyValue                        = 1, 2
		resourceVersion, resourceBody, resourceName = 1, 2, 3
	)
	field := func(length int) int { return 1 + protowire.SizeBytes(length) }
	size := r.Size()
	packed := field(len(typeURL)) + field(size)
	if delta {
		versionLength := hex.EncodedLen(len(r.Hash))
		b = wire.AppendLength(b, resourcesField, field(len(r.Name))+field(versionLength)+field(packed))
		b = wire.Append(b, resourceName, r.Name)
		b = hex.AppendEncode(wire.AppendLength(b, resourceVersion, versionLength), r.Hash[:])
		b = wire.AppendLength(b, resourceBody, packed)
	} else {
		b = wire.AppendLength(b, resourcesField, packed)
	}
	return append(wire.AppendLength(wire.Append(b, anyTypeURL, typeURL), anyValue, size), r.Head...)
}

// versionOf depends on content alone, so every replica and every restart gives the same.
func versionOf(layers compiled.Layers) string {
	hashes := make([]byte, 0, 128)
	for _, set := range layers {
		if len(set.Resources()) > 0 {
			hash := set.Hash()
			hashes = append(hashes, hash[:]...)
		}
	}
	sum := sha256.Sum256(hashes)
	return hex.EncodeToString(sum[:8])
}

// noEndpoints is sent for a missing assignment, since Envoy keeps the endpoints of one that is removed.
func noEndpoints(name string) *compiled.Resource {
	return compiled.Seal(&endpointv3.ClusterLoadAssignment{ClusterName: name}, nil)
}
