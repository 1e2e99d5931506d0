package server

import (
	"cmp"
	"context"
	"log/slog"

	"telltale/internal/base/memo"
	"telltale/internal/control/ca"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

func (s *Server) openCA(ctx context.Context) (err error) {
	options := s.options.CA
	options.Log, options.TrustDomains = s.log, s.trustDomains
	options.Ready = func() bool { return s.isReady() || s.engine.Object(resource.MeshConfigRef) != nil }
	switch {
	case options.Store != nil:
	case s.options.StateDir == "":
		s.log.Warn("with no --state-dir, the CA's root lasts only as long as this process")
		options.Store = ca.Memory()
	default:
		options.Store = &fallbackStore{ca.StateFolder(s.options.StateDir), s.log}
	}
	s.authority, err = ca.Open(ctx, options)
	return err
}

func (s *Server) trustDomains() (domains []string) {
	s.engine.Read(func(c *memo.Ctx) {
		config := mesh.Config(c)
		domains = append([]string{cmp.Or(config.GetTrustDomain(), ca.DefaultTrustDomain)}, config.GetTrustDomainAliases()...)
	})
	return domains
}

// fallbackStore keeps a first root in memory if the state folder cannot take it.
// A root that exists and cannot be read still stops the server, since a new one would split the mesh.
type fallbackStore struct {
	ca.Store
	log *slog.Logger
}

func (f *fallbackStore) Create(ctx context.Context, material ca.Material) error {
	err := f.Store.Create(ctx, material)
	if err == nil {
		return nil
	}
	if _, lost := f.Load(ctx); lost == nil { // another process made one first
		return nil
	}
	f.log.Error("cannot save the CA's root; it will last only as long as this process", "store", f.String(), "error", err)
	f.Store = ca.Memory()
	return f.Store.Create(ctx, material)
}
