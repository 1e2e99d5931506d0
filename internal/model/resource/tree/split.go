package tree

import (
	"encoding/json"
	"strings"
)

// Document is one YAML document or JSON value of a file.
type Document struct {
	Text string
	Line int // of its first character in the file
}

// Split cuts a file into documents before any is parsed, so that an error in one hides no other.
func Split(text string) []Document {
	var documents []Document
	start, startLine, offset, number := 0, 1, 0, 1
	content := false
	cut := func(end, next, nextLine int) {
		if content {
			documents = append(documents, splitJSON(Document{text[start:end], startLine})...)
		}
		start, startLine, content = next, nextLine, false
	}
	for line := range strings.Lines(text) {
		rest, marked := cutMarker(line)
		switch {
		case marked && blank(rest):
			cut(offset, offset+len(line), number+1)
		case marked && line[0] == '-':
			cut(offset, offset, number)
			content = true
		case !content:
			content = !blank(line) && !strings.HasPrefix(line, "%YAML") && !strings.HasPrefix(line, "%TAG")
		}
		offset += len(line)
		number++
	}
	cut(len(text), 0, 0)
	return documents
}

func cutMarker(line string) (rest string, found bool) {
	if !strings.HasPrefix(line, "---") && !strings.HasPrefix(line, "...") {
		return "", false
	}
	rest = line[3:]
	return rest, rest == "" || strings.ContainsAny(rest[:1], " \t\n#")
}

func blank(line string) bool {
	line = strings.TrimSpace(line)
	return line == "" || line[0] == '#'
}

func looksLikeJSON(text string) bool {
	text = strings.TrimLeft(text, " \t\n")
	return strings.HasPrefix(text, "{") || strings.HasPrefix(text, "[")
}

// splitJSON separates values that follow one another, as jq prints them.
func splitJSON(whole Document) []Document {
	if !looksLikeJSON(whole.Text) {
		return []Document{whole}
	}
	var documents []Document
	decoder := json.NewDecoder(strings.NewReader(whole.Text))
	start, line := 0, whole.Line
	for decoder.Decode(new(json.RawMessage)) == nil {
		end := int(decoder.InputOffset())
		if !looksLikeJSON(whole.Text[end:]) {
			break
		}
		documents = append(documents, Document{whole.Text[start:end], line})
		line += strings.Count(whole.Text[start:end], "\n")
		start = end
	}
	return append(documents, Document{whole.Text[start:], line})
}
