package tree

import (
	"encoding/json"
	"strings"
	"unicode/utf8"
)

// jsonReader reads text that is known to be valid JSON. The YAML parser would
// refuse some of that (surrogate pairs, long keys), and is several times slower.
type jsonReader struct {
	*builder
	rest string
	at   Place
}

func (r *jsonReader) take(n int) string {
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	r.at.Column += int32(utf8.RuneCountInString(taken))
	return taken
}

// peek skips to the next token and returns its first byte.
func (r *jsonReader) peek() byte {
	for ; ; r.rest = r.rest[1:] {
		switch c := r.rest[0]; c {
		case '\n':
			r.at = Place{r.at.Line + 1, 1}
		case ' ', '\t', '\r', ',', ':':
			r.at.Column++
		default:
			return c
		}
	}
}

func (r *jsonReader) value(depth int) Node {
	first := r.peek()
	n := Node{At: r.at}
	switch first {
	case '{':
		n.Kind = Map
		n.Children = r.sortMembers(r.children('}', depth))
	case '[':
		n.Kind = List
		n.Children = r.children(']', depth)
	case '"':
		n.Kind, n.Text = String, r.quoted()
	default:
		n.Kind, n.Text = resolve(r.take(strings.IndexAny(r.rest, ",]} \t\r\n")))
	}
	return n
}

func (r *jsonReader) children(closer byte, depth int) []Node {
	if depth >= MaxDepth {
		r.tooDeep(r.at)
	}
	r.take(1)
	var children []Node
	for r.err == nil && r.peek() != closer {
		var key string
		var keyAt Place
		if closer == '}' {
			keyAt = r.at
			key = r.quoted()
		}
		child := r.value(depth + 1)
		child.Key, child.KeyAt = key, keyAt
		children = append(children, child)
	}
	if r.err == nil {
		r.take(1)
	}
	return children
}

func (r *jsonReader) quoted() string {
	end, escaped := 1, false
	for ; r.rest[end] != '"'; end++ {
		if r.rest[end] == '\\' {
			end++
			escaped = true
		}
	}
	raw := r.take(end + 1)
	if !escaped {
		return strings.Clone(raw[1:end]) // a kept name must not keep the document
	}
	var text string
	if err := json.Unmarshal([]byte(raw), &text); err != nil {
		r.fail(r.at, err.Error(), "")
	}
	return text
}

// JSON encodes the value compactly, with sorted keys.
func (n *Node) JSON() []byte { return n.appendJSON(make([]byte, 0, n.size())) }

// size is the length of the encoding if nothing needs an escape.
func (n *Node) size() int {
	size := len(n.Key) + len(n.Text) + 6
	for i := range n.Children {
		size += n.Children[i].size()
	}
	return size
}

func (n *Node) appendJSON(out []byte) []byte {
	switch n.Kind {
	case Null:
		return append(out, "null"...)
	case Bool, Number:
		return append(out, n.Text...)
	case String:
		return appendQuoted(out, n.Text)
	}
	brackets := "[]"
	if n.Kind == Map {
		brackets = "{}"
	}
	out = append(out, brackets[0])
	for i := range n.Children {
		if i > 0 {
			out = append(out, ',')
		}
		if n.Kind == Map {
			out = append(appendQuoted(out, n.Children[i].Key), ':')
		}
		out = n.Children[i].appendJSON(out)
	}
	return append(out, brackets[1])
}

func appendQuoted(out []byte, text string) []byte {
	const hex = "0123456789abcdef"
	out = append(out, '"')
	for i := range len(text) {
		switch c := text[i]; {
		case c == '"' || c == '\\':
			out = append(out, '\\', c)
		case c == '\n':
			out = append(out, '\\', 'n')
		case c < ' ':
			out = append(out, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		default:
			out = append(out, c)
		}
	}
	return append(out, '"')
}
