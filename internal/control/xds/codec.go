package xds

import (
	"hash/maphash"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"

	"telltale/internal/envoy/compiled"
)

// shared is what the streams of one server have in common.
type shared struct {
	types [compiled.NumTypes]string // URLs
	names *nameTable

	diffs      cache[setPair, change]
	subsets    cache[setWithout, *compiled.Set]
	bundles    interned[bundleKey, bundle]
	recent     cache[bundleKey, *bundle]                // keeps the latest bundles alive for the proxies that connect next
	bodies     interned[compiled.Hash, mem.BufferSlice] // of resources with many pieces
	patches    cache[[2]compiled.Hash, []byte]
	lookUps    cache[lookUpKey, []*compiled.Resource]
	held       cache[fingerprint, *compiled.Set]
	extensions cache[fingerprint, nodeExtensions]
}

func newShared() *shared {
	sh := &shared{names: &nameTable{seed: maphash.MakeSeed()}}
	for t := range compiled.NumTypes {
		sh.types[t] = t.URL()
	}
	return sh
}

// codec passes responses on as the buffers that they are, and reads requests without building
// their messages. The messages of other services on the same server go to the usual codec.
type codec struct {
	encoding.CodecV2
	shared *shared
}

func newCodec(sh *shared) codec { return codec{encoding.GetCodecV2(proto.Name), sh} }

func (c codec) Marshal(v any) (mem.BufferSlice, error) {
	if buffers, ok := v.(mem.BufferSlice); ok {
		return buffers, nil
	}
	return c.CodecV2.Marshal(v)
}

func (c codec) Unmarshal(data mem.BufferSlice, v any) error {
	r, ok := v.(*request)
	if !ok {
		return c.CodecV2.Unmarshal(data, v)
	}
	buffer := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer buffer.Free()
	// Returned from here, the error would reach the client as an internal one.
	r.err = c.shared.decode(buffer.ReadOnlyData(), r)
	return nil
}
