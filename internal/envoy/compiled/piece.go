package compiled

import (
	"slices"
	"unique"

	"google.golang.org/protobuf/encoding/protowire"

	"telltale/internal/base/wire"
)

// Piece is a filter chain or a virtual host, which many resources may share.
// Its bytes have the tag and length that make it an entry of its resource.
type Piece struct {
	Hash Hash

	// The bytes are in one of these.
	whole  []byte
	chunks []unique.Handle[string]

	marks packedMarks
	needs Needs
}

// Size is the length of the piece's bytes.
func (p *Piece) Size() int {
	size := len(p.whole)
	for _, chunk := range p.chunks {
		size += len(chunk.Value())
	}
	return size
}

func sizeOf(pieces []*Piece) (size int) {
	for _, p := range pieces {
		size += p.Size()
	}
	return size
}

// Body is the marshalled filter chain or virtual host, without the tag and length.
func (p *Piece) Body() []byte {
	entry := p.whole
	if p.chunks != nil {
		entry = AppendPieces(nil, []*Piece{p})
	}
	_, _, n := protowire.ConsumeTag(entry)
	body, _ := protowire.ConsumeBytes(entry[n:])
	return body
}

// HostName is the name of a virtual host.
func (p *Piece) HostName() string { return string(wire.Value(p.Body(), 1)) }

// ChainName is the name of a filter chain.
func (p *Piece) ChainName() string { return string(wire.Value(p.Body(), 7)) }

// AppendPieces appends the bytes of each piece to b.
func AppendPieces(b []byte, pieces []*Piece) []byte {
	b = slices.Grow(b, sizeOf(pieces))
	for _, p := range pieces {
		b = append(b, p.whole...)
		for _, chunk := range p.chunks {
			b = append(b, chunk.Value()...)
		}
	}
	return b
}

// shareChunks saves memory on pieces that come in many near copies, by content-defined chunking. It cuts the piece wherever
// a rolling hash of the last 32 bytes says so, about every 200 bytes, and keeps each distinct chunk once in the process.
func (p *Piece) shareChunks() {
	const shortest, scatter = 64, 0x9e3779b97f4a7c15
	chunks := make([]unique.Handle[string], 0, 64)
	var hash uint64
	start := 0
	for i, b := range p.whole {
		hash = hash<<2 + uint64(b)*scatter
		if hash>>57 == 0 && i-start >= shortest || i == len(p.whole)-1 {
			chunks, start = append(chunks, unique.Make(string(p.whole[start:i+1]))), i+1
		}
	}
	p.whole, p.chunks = nil, slices.Clone(chunks)
}
