// Package words writes values for the text of findings, and finds likely misspellings.
package words

import (
	"cmp"
	"fmt"
	"strings"

	"telltale/internal/base/lists"
	"telltale/internal/model/mesh"
)

// Protocol completes "the port is declared".
func Protocol(protocol mesh.Protocol) string {
	if protocol == mesh.Auto {
		return "with no protocol"
	}
	return string(protocol)
}

// Count writes a number and its noun, in the plural if need be.
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// GivenAddress is the note on a container whose environment or arguments show a call.
const GivenAddress = "this container is given the address"

// Labels writes labels as a selector is typed.
func Labels(labels map[string]string) string {
	var parts []string
	for _, key := range lists.SortedKeys(labels) {
		parts = append(parts, key+"="+labels[key])
	}
	return strings.Join(parts, ",")
}

// List lists the first few values.
func List[T any](values []T) string {
	const most = 5
	var words []string
	for _, value := range values[:min(len(values), most)] {
		words = append(words, fmt.Sprint(value))
	}
	if len(values) > most {
		words = append(words, fmt.Sprintf("and %d more", len(values)-most))
	}
	return cmp.Or(strings.Join(words, ", "), "none")
}
