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

	"google.golang.org/protobuf/proto"
)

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

	// These let a reader share work between resources that are nearly the same. Either may be nil.
	Template *Resource // of a listener from Named, which differs from it only in a workload's names
	Base     *Resource // of a route table from WithHosts, which differs from it only in a few pieces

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
