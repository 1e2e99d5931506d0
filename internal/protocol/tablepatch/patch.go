// Package tablepatch is how the control plane sends telltale's agent the change to a route table in place of the table.
//
// A patch travels in a delta RDS response, as the resource with the table's name and new version but with TypeURL as its
// type. It holds the table's own fields, and its virtual hosts as steps: take these from the last version, or add this one.
package tablepatch

import (
	"encoding/binary"
	"errors"
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	"telltale/internal/base/wire"
)

const (
	// TypeURL marks a patch.
	TypeURL = "telltale.dev/table-patch.v1"
	// NodeKey is the node metadata, with any string but the empty one, by which an agent says that it takes patches.
	// Such an agent also loads config on demand.
	NodeKey = "TELLTALE_TABLE_PATCHES"
)

// The name has the number that it has in a table.
const nameField, baseField, headField, addField, keepField = 1, 2, 3, 4, 5

// Patch turns one version of a table into the next.
type Patch struct {
	Name  string
	Base  string // the version that it applies to
	Head  []byte // the new table without its virtual hosts
	Steps []Step
}

// Step gives the next virtual hosts of the new table: Count of the old table's, starting at From, or else Host.
type Step struct {
	From, Count int
	Host        []byte
}

// Steps returns the steps from one list of virtual hosts to another. Hosts with equal keys are equal.
func Steps[H any, K comparable](from, to []H, key func(H) K, marshal func(H) []byte) (steps []Step) {
	keep := func(start, count int) {
		switch last := len(steps) - 1; {
		case count == 0:
		case last >= 0 && steps[last].Count > 0 && steps[last].From+steps[last].Count == start:
			steps[last].Count += count
		default:
			steps = append(steps, Step{From: start, Count: count})
		}
	}
	// Most edits change one host, so only what lies between the equal starts and the equal ends is indexed.
	shorter, head, tail := min(len(from), len(to)), 0, 0
	for head < shorter && key(from[head]) == key(to[head]) {
		head++
	}
	for head+tail < shorter && key(from[len(from)-1-tail]) == key(to[len(to)-1-tail]) {
		tail++
	}
	index := map[K]int{}
	for i := head; i < len(from)-tail; i++ {
		index[key(from[i])] = i
	}
	keep(0, head)
	for _, host := range to[head : len(to)-tail] {
		if i, kept := index[key(host)]; kept {
			keep(i, 1)
		} else {
			steps = append(steps, Step{Host: marshal(host)})
		}
	}
	keep(len(from)-tail, tail)
	return steps
}

// Apply returns the virtual hosts of the new table.
func Apply[H any](steps []Step, from []H, parse func([]byte) H) ([]H, error) {
	to := make([]H, 0, len(from)+1)
	for _, step := range steps {
		switch {
		case step.Count == 0:
			to = append(to, parse(step.Host))
		case step.From+step.Count > len(from):
			return nil, errors.New("the patch is for a longer route table")
		default:
			to = append(to, from[step.From:step.From+step.Count]...)
		}
	}
	return to, nil
}

// Marshal returns the patch as protobuf.
func (p Patch) Marshal() []byte {
	b := wire.Append(nil, nameField, p.Name)
	b = wire.Append(wire.Append(b, baseField, p.Base), headField, p.Head)
	for _, step := range p.Steps {
		if step.Count == 0 {
			b = wire.Append(b, addField, step.Host)
		} else {
			b = wire.Append(b, keepField, binary.AppendUvarint(binary.AppendUvarint(nil, uint64(step.From)), uint64(step.Count)))
		}
	}
	return b
}

// Unmarshal reads a patch, which goes on pointing into data.
func Unmarshal(data []byte) (p Patch, err error) {
	valid := true
	wellFormed := wire.Walk(data, func(field protowire.Number, value []byte) bool {
		switch field {
		case nameField:
			p.Name = string(value)
		case baseField:
			p.Base = string(value)
		case headField:
			p.Head = value
		case addField:
			p.Steps = append(p.Steps, Step{Host: value})
		case keepField:
			from, size := binary.Uvarint(value)
			count, _ := binary.Uvarint(value[max(size, 0):])
			valid = size > 0 && count > 0 && max(from, count) < math.MaxInt32/2
			p.Steps = append(p.Steps, Step{From: int(from), Count: int(count)})
		}
		return valid
	})
	if !wellFormed || !valid {
		return Patch{}, errors.New("the patch to a route table is malformed")
	}
	return p, nil
}
