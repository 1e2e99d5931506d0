package engine

import (
	"fmt"
	"slices"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/compiler/compile/extension"
	"telltale/internal/compiler/verdict"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// SendAnyway is the annotation that, set to "true", has an object sent although Envoy is expected to refuse the result.
const SendAnyway = "telltale/send-anyway"

// Refusal is a resource that a proxy must not be sent, and whose fault that is.
type Refusal struct {
	Resource *compiled.Resource
	Code     finding.Code
	Message  string
	Fix      string
	// Blame has the fields behind the fault, the likeliest first.
	Blame []finding.Origin
	// Substitute is the listener without the filters at fault, if those have never been served. It may be nil.
	Substitute *Substitute
}

// Finding blames the refusal on one of its origins.
func (r Refusal) Finding(at finding.Origin) finding.Finding {
	f := finding.New(r.Code, at, r.Message, r.Fix)
	f.Notes = []string{fmt.Sprintf("Envoy would reject %s %s", r.Resource.Type, r.Resource.Name)}
	return f
}

// Blame returns the fields behind a problem. Patches come first: what the
// compiler makes by itself is seldom the cause of a clash with one.
func Blame(p verdict.Problem) []finding.Origin {
	origins := p.Resource.Blame(p.Path)
	for _, other := range p.Others {
		origins = append(origins, other.Resource.Blame(other.Path)...)
	}
	var patches, others []finding.Origin
	for _, origin := range origins {
		switch {
		case slices.Contains(patches, origin) || slices.Contains(others, origin):
		case origin.Object.Kind == resource.EnvoyFilter:
			patches = append(patches, origin)
		default:
			others = append(others, origin)
		}
	}
	return append(patches, others...)
}

func refusals(c *memo.Ctx, config *Config) []Refusal {
	overridden := func(o finding.Origin) bool {
		object := mesh.Object(c, o.Object)
		return object != nil && object.Annotations[SendAnyway] == "true"
	}
	var refused []Refusal
	for _, p := range config.Problems {
		if blame := Blame(p); p.Outcome == verdict.Rejected && !slices.ContainsFunc(blame, overridden) {
			refused = append(refused, Refusal{Resource: p.Resource, Code: p.Code, Message: p.Message, Fix: p.Fix, Blame: blame})
		}
	}
	// A filter that can't be read may be the one that guards the workload, so it is not skipped.
	for _, ref := range slices.Concat(config.Plan.Invalid, extension.PluginsOf(c, config.Proxy.Class).Invalid) {
		if at := (finding.Origin{Object: ref}); !overridden(at) {
			for l := range config.Snapshot[compiled.Listener].All() {
				refused = append(refused, Refusal{
					Resource: l, Code: finding.InvalidResource, Blame: []finding.Origin{at},
					Message: fmt.Sprintf("%s is invalid and has no earlier version", ref), Fix: "correct or delete it",
				})
			}
		}
	}
	return refused
}

// Rejections reports what Envoy would refuse, once for each cause. The findings have no positions yet.
func (c *Config) Rejections() []finding.Finding {
	var found []finding.Finding
	for _, r := range c.Refused {
		at := finding.Origin{Object: c.Proxy.Workload}
		if len(r.Blame) > 0 {
			at = r.Blame[0]
		}
		f := r.Finding(at)
		i := slices.IndexFunc(found, func(o finding.Finding) bool { return o.Origin == at && o.Code == f.Code })
		if i < 0 {
			found = append(found, f)
		} else if !slices.Contains(found[i].Notes, f.Notes[0]) {
			found[i].Notes = append(found[i].Notes, f.Notes[0])
		}
	}
	return found
}

// Suspect is the likeliest cause of a fault somewhere in a resource: the one that
// verdict blames, else a patch that changed it, else whatever it was compiled from.
func (c *Config) Suspect(r *compiled.Resource) finding.Origin {
	for _, p := range c.Problems {
		if blame := Blame(p); p.Resource == r && len(blame) > 0 {
			return blame[0]
		}
	}
	var marks compiled.Marks
	if r != nil {
		marks = r.Marks()
	}
	if i := slices.IndexFunc(marks, func(m compiled.Mark) bool { return m.Origin.Object.Kind == resource.EnvoyFilter }); i >= 0 {
		return marks[i].Origin
	}
	if len(marks) > 0 {
		return marks[0].Origin
	}
	return finding.Origin{Object: c.Proxy.Workload}
}
