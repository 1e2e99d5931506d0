package compiled

import (
	"bytes"

	"telltale/internal/base/wire"
)

// WorkloadNames are what a workload's listeners say of it, in the tags of its spans. None may be empty.
type WorkloadNames struct {
	Service, CanonicalName, CanonicalRevision, Namespace string
}

const placeholderPrefix = "{{telltale.workload."

// Placeholders stand for a workload's names while its listeners are compiled, patched and judged.
// So workloads that differ only in their names share all that work, and the bytes.
var Placeholders = WorkloadNames{
	Service:           placeholderPrefix + "service}}",
	CanonicalName:     placeholderPrefix + "name}}",
	CanonicalRevision: placeholderPrefix + "revision}}",
	Namespace:         placeholderPrefix + "namespace}}",
}

// appendFilled appends a marshalled message with the names in place of the placeholders.
func (n *WorkloadNames) appendFilled(b, message []byte) []byte {
	return wire.AppendReplaced(b, message, placeholderPrefix, func(text string) string {
		switch text {
		case Placeholders.Service:
			return n.Service
		case Placeholders.CanonicalName:
			return n.CanonicalName
		case Placeholders.CanonicalRevision:
			return n.CanonicalRevision
		case Placeholders.Namespace:
			return n.Namespace
		}
		return text
	})
}

func hasPlaceholders(message []byte) bool { return bytes.Contains(message, []byte(placeholderPrefix)) }

// HasPlaceholders reports whether Named would change the listener.
func (r *Resource) HasPlaceholders() bool {
	for _, p := range r.Pieces {
		if hasPlaceholders(p.bytes) {
			return true
		}
	}
	return hasPlaceholders(r.Head)
}

// Named returns the listener with a workload's names in place of the placeholders. It keeps no bytes of its own for its chains.
func (r *Resource) Named(names *WorkloadNames) *Resource {
	if !r.HasPlaceholders() {
		return r
	}
	named := *r
	named.Template, named.Pieces = r, make([]*Piece, len(r.Pieces))
	if hasPlaceholders(r.Head) {
		named.Head = names.appendFilled(nil, r.Head)
	}
	var room [8192]byte
	for i, p := range r.Pieces {
		if named.Pieces[i] = p; hasPlaceholders(p.bytes) {
			piece, filled := *p, names.appendFilled(room[:0], p.bytes)
			piece.Hash, piece.size, piece.names = hashOf(filled), len(filled), names
			named.Pieces[i] = &piece
		}
	}
	named.Hash, named.piecesSize = hashOfParts(named.Head, named.Pieces), sizeOf(named.Pieces)
	return &named
}
