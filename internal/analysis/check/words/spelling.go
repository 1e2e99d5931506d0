package words

import (
	"strings"

	"telltale/internal/model/resource"
)

// Nearest returns the candidate that a word is likely a misspelling of, or "".
func Nearest(word string, candidates []string) string {
	best, least := "", min(len(word)/4+2, 4)
	for _, candidate := range candidates {
		if d := resource.Distance(strings.ToLower(word), strings.ToLower(candidate)); d < least && candidate != word {
			best, least = candidate, d
		}
	}
	return best
}

// IsTypo is stricter than nearest: names that differ in a digit, such as v1 and v2, are different names.
func IsTypo(word, candidate string) bool {
	letters := func(s string) string {
		return strings.Map(func(r rune) rune {
			if r >= '0' && r <= '9' {
				return -1
			}
			return r
		}, s)
	}
	return len(word) > 3 && letters(word) != letters(candidate) && resource.Distance(word, candidate) <= 1+len(word)/12
}
