package target

import (
	"maps"
	"path"
	"slices"
)

// A repo of tutorials or of many small projects shows itself by alternatives that have nothing to do with environments,
// in several places. Its folders are not deployed together, and to check them together would find clashes that no
// cluster has. So it is split into parts.

// mostFoldersTogether is how many folders may stand beside a pair of alternatives and still be taken for what both need.
const mostFoldersTogether = 5

// fork is where the paths of two alternatives part.
type fork struct {
	unit  *unit // either of the two
	depth int
}

// parts splits the units of a scope into those that may belong together.
func (f *finder) parts(units []*unit) [][]*unit {
	var forks []fork
	for a, rivals := range f.findRivals(units, false).rivals {
		for b := range rivals {
			if a.root != b.root && a.root.at != b.root.at && !areEnvironments(f.stepsOf(a), f.stepsOf(b)) {
				forks = append(forks, fork{a, sharedSteps(a.root.steps, b.root.steps)})
			}
		}
	}
	if len(f.paths) > 1 { // the user has said what goes together
		forks = nil
	}
	return split(units, forks, 0)
}

// split takes the units of one folder, at a depth below the PATH, and the forks between them.
func split(units []*unit, forks []fork, depth int) (parts [][]*unit) {
	childOf := func(u *unit) string { // "" for the folder's own files
		if folders := u.root.folders(); depth < len(folders) {
			return folders[depth]
		}
		return ""
	}
	children, places, forksIn := map[string][]*unit{}, map[string]bool{}, map[string][]fork{}
	for _, u := range units {
		children[childOf(u)] = append(children[childOf(u)], u)
	}
	forksHere := false
	for _, k := range forks {
		places[path.Join(k.unit.root.steps[:k.depth]...)] = true
		if child := childOf(k.unit); k.depth > depth {
			forksIn[child] = append(forksIn[child], k)
		} else {
			forksHere = true
		}
	}
	// Below the top, the repo has shown already what it is.
	isMixed := len(places) > 1 || forksHere && len(children) > mostFoldersTogether || depth > 0 && len(forksIn) > 0
	if !isMixed {
		return [][]*unit{units}
	}
	// If one child has all the forks, the others may still belong together.
	isContained := !forksHere && len(forksIn) == 1 && depth == 0
	var rest []*unit
	for _, child := range slices.Sorted(maps.Keys(children)) {
		if child == "" || isContained && forksIn[child] == nil {
			rest = append(rest, children[child]...)
		} else {
			parts = append(parts, split(children[child], forksIn[child], depth+1)...)
		}
	}
	if rest != nil {
		parts = slices.Insert(parts, 0, rest)
	}
	return parts
}

// folders returns the steps of a unit's path that are folders.
func (u *unit) folders() []string {
	if isFile := u.kind == plainFile || u.kind == namedFile || u.render != nil; isFile && len(u.steps) > 0 {
		return u.steps[:len(u.steps)-1]
	}
	return u.steps
}
