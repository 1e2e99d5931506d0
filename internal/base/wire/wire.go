// Package wire reads and adds strings and nested messages in marshalled protobuf, where decoding it all would cost too much.
package wire

import (
	"bytes"
	"encoding/binary"
	"iter"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// Walk visits each length-delimited field until visit returns false, and reports whether the message is well formed.
func Walk(message []byte, visit func(field protowire.Number, value []byte) bool) bool {
	for len(message) > 0 {
		field, kind, size := protowire.ConsumeTag(message)
		if size < 0 {
			return false
		}
		message = message[size:]
		var value []byte
		if kind == protowire.BytesType {
			value, size = protowire.ConsumeBytes(message)
		} else {
			size = protowire.ConsumeFieldValue(field, kind, message)
		}
		if size < 0 {
			return false
		}
		if kind == protowire.BytesType && !visit(field, value) {
			break
		}
		message = message[size:]
	}
	return true
}

// Values yields each entry of a repeated field.
func Values(message []byte, want protowire.Number) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		Walk(message, func(field protowire.Number, value []byte) bool { return field != want || yield(value) })
	}
}

// Value returns a singular field, or nil if it is absent. Of several the last counts, as in decoding.
func Value(message []byte, field protowire.Number) (found []byte) {
	for value := range Values(message, field) {
		found = value
	}
	return found
}

// Append adds a string or a nested message to a marshalled message.
func Append[V ~string | ~[]byte](message []byte, field protowire.Number, value V) []byte {
	message = protowire.AppendTag(message, field, protowire.BytesType)
	return append(protowire.AppendVarint(message, uint64(len(value))), value...)
}

// AppendLength adds the tag and the length of a field, whose bytes must follow.
func AppendLength(message []byte, field protowire.Number, length int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(message, field, protowire.BytesType), uint64(length))
}

// AppendReplaced appends a message to b, with each string that begins with marker replaced, at any depth.
// A field that has marker further in is taken for a nested message.
func AppendReplaced(b, message []byte, marker string, replace func(string) string) []byte {
	for next := bytes.Index(message, []byte(marker)); next >= 0; {
		field, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			break // it is text, and no message
		}
		entry := message[:size]
		if message, next = message[size:], next-size; next >= 0 {
			b = append(b, entry...)
			continue
		}
		next = bytes.Index(message, []byte(marker))
		value := Value(entry, field)
		if kind != protowire.BytesType {
			b = append(b, entry...)
		} else if bytes.HasPrefix(value, []byte(marker)) {
			b = Append(b, field, replace(string(value)))
		} else {
			b = protowire.AppendTag(b, field, kind)
			start := len(b)
			b = AppendReplaced(b, value, marker, replace)
			var length [binary.MaxVarintLen64]byte
			b = slices.Insert(b, start, protowire.AppendVarint(length[:0], uint64(len(b)-start))...)
		}
	}
	return append(b, message...)
}
