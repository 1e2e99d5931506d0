package resource

import (
	"fmt"
	"strings"
)

// didYouMean names the candidate nearest to a misspelt word, or returns "" if none is near.
func didYouMean(word string, candidates []string) string {
	fold := func(s string) string { return strings.ToLower(strings.NewReplacer("_", "", "-", "").Replace(s)) }
	word = fold(word)
	best, least := "", min(len(word)/3+1, 4)
	for _, candidate := range candidates {
		if d := distance(word, fold(candidate)); d < least || d == least && (best == "" || candidate < best) {
			best, least = candidate, d
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("did you mean %q?", best)
}

// distance counts the insertions, deletions, changes and swaps that turn a into b.
func distance(a, b string) int {
	if gap := max(len(a)-len(b), len(b)-len(a)); gap > 8 {
		return gap
	}
	older, previous, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := 1; i <= len(a); i++ {
		older, previous, row = previous, row, older
		row[0] = i
		for j := 1; j <= len(b); j++ {
			row[j] = min(previous[j], row[j-1], previous[j-1]) + 1
			if a[i-1] == b[j-1] {
				row[j] = min(row[j], previous[j-1])
			} else if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
	}
	return row[len(b)]
}
