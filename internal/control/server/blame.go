package server

import (
	"cmp"
	"slices"
	"strings"

	"telltale/internal/base/finding"
	"telltale/internal/control/debugapi"
	"telltale/internal/control/xds"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/resource"
)

const (
	maxCauses    = 5
	maxResources = 10
)

func (s *Server) logRejection(proxy xds.Info, rejection xds.Rejection) {
	fault := s.explain(rejection)
	causes := make([]string, len(fault.Causes))
	for i, cause := range fault.Causes {
		causes[i] = cause.String()
	}
	s.log.Error("a proxy rejected its config", "proxy", proxy.ID, "type", rejection.Type.String(),
		"resources", strings.Join(fault.Resources, ", "), "reason", fault.Reason, "from", strings.Join(causes, "; "))
}

// explain finds the user's lines behind a NACK. Envoy names a resource at best,
// so they are a guess: those behind what was new to it, recent edits and patches first.
func (s *Server) explain(rejection xds.Rejection) debugapi.Fault {
	suspects := slices.DeleteFunc(slices.Clone(rejection.Resources),
		func(r *compiled.Resource) bool { return !mentions(rejection.Reason, r.Name) })
	if len(suspects) == 0 {
		suspects = rejection.Resources
	}
	suspects = suspects[:min(len(suspects), maxResources)]

	fault := debugapi.Fault{Reason: strings.TrimSpace(rejection.Reason), Resources: []string{}}
	for _, r := range suspects {
		fault.Resources = append(fault.Resources, r.Name)
	}
	origins := originsOf(suspects)
	slices.SortStableFunc(origins, func(a, b finding.Origin) int {
		return cmp.Compare(suspicion(a.Object.Kind), suspicion(b.Object.Kind))
	})
	slices.SortStableFunc(origins, s.edits.newestFirst(rejection.Time))
	fault.Causes = s.locate(origins)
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

// locate gives the first field of each of the first few objects its position.
func (s *Server) locate(origins []finding.Origin) []debugapi.Cause {
	causes := []debugapi.Cause{}
	for _, origin := range origins {
		seen := slices.ContainsFunc(causes, func(c debugapi.Cause) bool { return c.Object == origin.Object })
		if !seen && len(causes) < maxCauses {
			causes = append(causes, debugapi.Cause{Origin: origin, Position: s.engine.Object(origin.Object).Position(origin.Field)})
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
