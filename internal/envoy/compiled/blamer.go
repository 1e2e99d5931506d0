package compiled

import (
	"slices"
	"strings"

	"telltale/internal/base/finding"
)

// Blamer is Resource.Blame for a caller that asks many times. It indexes the provenance of each large part on first use,
// and is not safe for concurrent use. The caller must not modify what it returns.
type Blamer struct {
	resource *Resource
	indexes  map[int]map[string][]finding.Origin // by piece, and then by path
}

// Packed marks of this many bytes are quicker to scan than to index.
const fewMarks = 4096

// NewBlamer returns a Blamer for one resource.
func NewBlamer(r *Resource) *Blamer { return &Blamer{r, map[int]map[string][]finding.Origin{}} }

// Blame returns the origins of the innermost marked part that holds path.
func (b *Blamer) Blame(path string) []finding.Origin { return b.resource.blameWith(path, b.within) }

func (b *Blamer) within(part int, marks packedMarks, path string) []finding.Origin {
	if len(marks) <= fewMarks {
		return blame(marks.all, path)
	}
	index := b.indexes[part]
	if index == nil {
		index = map[string][]finding.Origin{}
		for mark := range marks.all {
			index[mark.Path] = append(index[mark.Path], mark.Origin)
		}
		b.indexes[part] = index
	}
	for index[path] == nil && path != "" {
		path = path[:max(0, strings.LastIndexAny(path, ".["))]
	}
	return slices.Clip(index[path])
}
