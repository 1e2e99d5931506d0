package compiled

import (
	"encoding/binary"
	"slices"
)

// packedMarks is Marks in one string. Provenance is kept for every resource and seldom
// read, and in this form it is a third of the size and costs the collector nothing.
//
// Each text of each mark is a varint: 0 for "as in the mark before", else its length plus 1 and then the text.
type packedMarks string

func (m *Mark) texts() [5]*string {
	object := &m.Origin.Object
	return [...]*string{&m.Path, &object.Kind, &object.Namespace, &object.Name, &m.Origin.Field}
}

func (m Marks) pack() packedMarks {
	packed := make([]byte, 0, 1024)
	var before Mark
	for _, mark := range m {
		earlier := before.texts()
		for i, text := range mark.texts() {
			if *text == *earlier[i] {
				packed = append(packed, 0)
			} else {
				packed = append(binary.AppendUvarint(packed, uint64(len(*text))+1), *text...)
			}
		}
		before = mark
	}
	return packedMarks(packed)
}

// all yields the marks. It allocates nothing, because their strings are slices of p.
func (p packedMarks) all(yield func(Mark) bool) {
	var mark Mark
	for rest := string(p); rest != ""; {
		for _, text := range mark.texts() {
			size, n := binary.Uvarint([]byte(rest[:min(len(rest), binary.MaxVarintLen32)]))
			if rest = rest[n:]; size > 0 {
				*text, rest = rest[:size-1], rest[size-1:]
			}
		}
		if !yield(mark) {
			return
		}
	}
}

func (p packedMarks) unpack() Marks { return slices.Collect(p.all) }
