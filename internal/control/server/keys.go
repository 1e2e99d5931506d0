package server

import (
	"context"
	"slices"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/internal/source/jwks"
)

func (s *Server) attachKeys() {
	s.keys = jwks.New(jwks.Options{CAFile: s.options.JWKSCAFile, Cache: s.records("jwks"), Log: s.log}, s.feed.add)
	s.tasks = append(s.tasks, func(ctx context.Context) error {
		<-ctx.Done()
		s.keys.Close()
		return nil
	})
}

// keysNeeded returns the key sets that the objects in effect name, and whether all have been fetched.
func (s *Server) keysNeeded() (needs []jwks.Need, fetched bool) {
	s.engine.Read(func(c *memo.Ctx) {
		for _, ref := range mesh.RefsOfKind(c, resource.RequestAuthentication) {
			if mesh.Discovered(c, ref.Namespace) {
				needs = append(needs, jwks.Needs(mesh.Object(c, ref))...)
			}
		}
		fetched = !slices.ContainsFunc(needs, func(need jwks.Need) bool {
			return mesh.Object(c, finding.Ref{Kind: resource.KeySet, Name: need.URI}) == nil
		})
	})
	return needs, fetched
}

func touchesKeys(batch resource.Batch) bool {
	// The last two decide which namespaces are discovered.
	matters := func(ref finding.Ref) bool {
		return ref.Kind == resource.RequestAuthentication || ref.Kind == resource.Namespace || ref == resource.MeshConfigRef
	}
	return slices.ContainsFunc(batch.Deletes, matters) ||
		slices.ContainsFunc(batch.Upserts, func(o *resource.Object) bool { return matters(o.Ref) })
}
