package check

import (
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/resource"
)

// oncePerLine drops a finding about an implied object if another has its code and position.
// One line may make several objects, as a Canary's port does, and is still one mistake.
func oncePerLine(found []finding.Finding, objects map[finding.Ref]*resource.Object) []finding.Finding {
	type mistake struct {
		code finding.Code
		at   finding.Position
	}
	isImplied := func(f finding.Finding) bool { return objects[f.Object] != nil && objects[f.Object].IsImplied() }
	seen := map[mistake]bool{}
	for _, f := range found {
		if !isImplied(f) {
			seen[mistake{f.Code, f.Position}] = true
		}
	}
	return lists.Filter(found, func(f finding.Finding) bool {
		repeated := isImplied(f) && seen[mistake{f.Code, f.Position}]
		seen[mistake{f.Code, f.Position}] = true
		return !repeated
	})
}
