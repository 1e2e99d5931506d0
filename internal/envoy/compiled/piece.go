package compiled

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"telltale/internal/base/wire"
)

// Piece is a filter chain or a virtual host, which many resources may share.
// Its bytes have the tag and length that make it an entry of its resource.
type Piece struct {
	Hash Hash

	bytes []byte
	// names, if not nil, take the place of the placeholders in bytes whenever those are read.
	names *WorkloadNames
	size  int // with the names in place

	marks packedMarks
	needs Needs
}

// Size is the length of the piece's bytes.
func (p *Piece) Size() int { return p.size }

func sizeOf(pieces []*Piece) (size int) {
	for _, p := range pieces {
		size += p.Size()
	}
	return size
}

// Body is the marshalled filter chain or virtual host, without the tag and length.
func (p *Piece) Body() []byte {
	entry := p.bytes
	if p.names != nil {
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
		if p.names != nil {
			b = p.names.appendFilled(b, p.bytes)
		} else {
			b = append(b, p.bytes...)
		}
	}
	return b
}
