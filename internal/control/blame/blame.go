// Package blame finds the user's lines behind config that a proxy rejected.
//
// Envoy names a resource at best, so the answer is a guess, with the likeliest cause first.
package blame

import (
	"cmp"
	"log/slog"
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/control/xds"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/resource"
)

const (
	maxCauses = 5
	// MaxResources is how many resources a Fault names.
	MaxResources = 10
)

// Fault is config that a proxy rejected, or that was withheld since it would have.
type Fault struct {
	Withheld  bool     `json:"withheld"`
	Resources []string `json:"resources"`
	Reason    string   `json:"reason"`
	Causes    []Cause  `json:"causes"` // the likeliest first
}

// Cause is a field that lies behind a fault.
type Cause struct {
	finding.Origin
	finding.Position
}

func (c Cause) String() string {
	text := strings.TrimSpace(c.Object.String() + " " + c.Field)
	if c.File == "" {
		return text
	}
	return c.Position.String() + ": " + text
}

// Finder explains rejections. It is safe for concurrent use.
type Finder struct {
	lookup func(finding.Ref) *resource.Object
	edits  editLog
}

// New returns a Finder. lookup returns the version of an object that is in effect.
func New(lookup func(finding.Ref) *resource.Object) *Finder { return &Finder{lookup: lookup} }

// Suspects returns the resources that a NACK names, or else all that were new to the proxy.
func Suspects(rejection xds.Rejection) []*compiled.Resource {
	suspects := slices.DeleteFunc(slices.Clone(rejection.Resources),
		func(r *compiled.Resource) bool { return !mentions(rejection.Reason, r.Name) })
	if len(suspects) == 0 {
		return rejection.Resources
	}
	return suspects
}

// Explain blames the objects behind the suspects: recent edits first, then patches.
func (f *Finder) Explain(rejection xds.Rejection) Fault {
	suspects := Suspects(rejection)
	suspects = suspects[:min(len(suspects), MaxResources)]

	fault := Fault{Reason: strings.TrimSpace(rejection.Reason), Resources: []string{}}
	for _, r := range suspects {
		fault.Resources = append(fault.Resources, r.Name)
	}
	origins := originsOf(suspects)
	slices.SortStableFunc(origins, func(a, b finding.Origin) int {
		return cmp.Compare(suspicion(a.Object.Kind), suspicion(b.Object.Kind))
	})
	slices.SortStableFunc(origins, f.edits.newestFirst(rejection.Time))
	fault.Causes = f.Locate(origins)
	return fault
}

// originsOf returns the first field of each object behind the resources.
func originsOf(resources []*compiled.Resource) (origins []finding.Origin) {
	seen := map[finding.Ref]bool{}
	add := func(marks compiled.Marks) {
		for _, mark := range marks {
			if !seen[mark.Origin.Object] {
				seen[mark.Origin.Object], origins = true, append(origins, mark.Origin)
			}
		}
	}
	for _, r := range resources {
		add(r.HeadMarks())
		for _, piece := range r.Pieces {
			add(piece.Marks())
		}
	}
	return origins
}

// suspicion ranks kinds by how freely they can put things into Envoy's config, the freest first.
func suspicion(kind string) int {
	switch kind {
	case resource.EnvoyFilter:
		return 0
	case resource.WasmPlugin:
		return 1
	case resource.Service, resource.EndpointSlice, resource.Pod, resource.ConfigMap:
		return 3
	}
	return 2
}

// Locate returns the first few objects among origins, each with the position of its first field.
func (f *Finder) Locate(origins []finding.Origin) []Cause {
	causes := []Cause{}
	for _, origin := range origins {
		seen := slices.ContainsFunc(causes, func(c Cause) bool { return c.Object == origin.Object })
		if !seen && len(causes) < maxCauses {
			causes = append(causes, Cause{Origin: origin, Position: f.lookup(origin.Object).Position(origin.Field)})
		}
	}
	return causes
}

// mentions reports whether text has name as a word, so that the route table 80 is not found in 8080.
func mentions(text, name string) bool {
	inName := func(i int) bool {
		return i >= 0 && i < len(text) && strings.ContainsRune("abcdefghijklmnopqrstuvwxyz0123456789_-|", rune(text[i]))
	}
	for from := 0; name != ""; {
		i := strings.Index(text[from:], name)
		if i < 0 {
			break
		}
		if at := from + i; !inName(at-1) && !inName(at+len(name)) {
			return true
		}
		from += i + 1
	}
	return false
}

// Logger returns what logs each NACK with its causes, for xds.Options.OnReject.
func (f *Finder) Logger(log *slog.Logger) func(xds.Info, xds.Rejection) {
	return func(proxy xds.Info, rejection xds.Rejection) {
		fault := f.Explain(rejection)
		log.Error("a proxy rejected its config", "proxy", proxy.ID, "type", rejection.Type.String(),
			"resources", strings.Join(fault.Resources, ", "), "reason", fault.Reason,
			"from", strings.Join(lists.Map(fault.Causes, Cause.String), "; "))
	}
}
