package hostname

import "slices"

// Index finds the entries of a list by the hosts that each has, without comparing a plain name with every other.
// An entry is known by its position in the list. The zero Index is empty.
type Index struct {
	plain, wildcards map[string][]int
}

// Add records that the entry at that position has the host.
func (ix *Index) Add(host string, position int) {
	if ix.plain == nil {
		ix.plain, ix.wildcards = map[string][]int{}, map[string][]int{}
	}
	byHost := ix.plain
	if IsWildcard(host) {
		byHost = ix.wildcards
	}
	byHost[host] = append(byHost[host], position)
}

// HasWildcards reports whether any entry has a wildcard host.
func (ix *Index) HasWildcards() bool { return len(ix.wildcards) > 0 }

// Overlapping returns, in order, the positions of the entries with a host that overlaps one of those given.
func (ix *Index) Overlapping(hosts ...string) []int {
	var found []int
	scan := func(byHost map[string][]int, host string) {
		for own, positions := range byHost {
			if Overlap(own, host) {
				found = append(found, positions...)
			}
		}
	}
	for _, host := range hosts {
		scan(ix.wildcards, host)
		if IsWildcard(host) {
			scan(ix.plain, host)
		} else {
			found = append(found, ix.plain[host]...)
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}
