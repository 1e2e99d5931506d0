package route

import "strings"

// Names is a list of strings in a form that can be part of a memo key.
type Names struct{ packed string }

// No valid UTF-8 text holds this byte.
const nameSeparator = "\xff"

// NamesOf packs a list.
func NamesOf(names []string) Names { return Names{strings.Join(names, nameSeparator)} }

// List unpacks the names into a new slice.
func (n Names) List() []string {
	if n.packed == "" {
		return nil
	}
	return strings.Split(n.packed, nameSeparator)
}
