package server

import (
	"context"
	"path/filepath"

	"telltale/internal/base/records"
	"telltale/internal/control/ca"
	"telltale/internal/control/health"
	"telltale/internal/control/incluster/identity"
)

func (s *Server) openCA(ctx context.Context) (err error) {
	options := s.options.CA
	options.Log, options.State, options.TrustDomains = s.log, s.identityState(), s.acceptedTrustDomains
	options.Ready = func() bool { return s.wantedTrustDomain() != "" }
	switch {
	case options.Store != nil:
		s.start(func(ctx context.Context) { s.authority.Follow(ctx) })
	case s.options.StateDir == "":
		s.log.Warn("with no --state-dir, the CA's root lasts only as long as this process")
		options.Store = ca.Memory()
	default:
		options.Store = ca.OrMemory(ca.StateFolder(s.options.StateDir), s.log)
	}
	if s.authority, err = ca.Open(ctx, options); err != nil {
		return err
	}
	return s.openTrustDomains(ctx)
}

// identityState keeps a change of root or of trust domain.
func (s *Server) identityState() records.Store { return s.records("identity") }

// records returns a part of the state that outlives a restart: the Secret REVISION-NAME, or the folder NAME in the state folder.
func (s *Server) records(name string) records.Store {
	switch c := s.options.cluster; {
	case c != nil && !c.ReadOnly:
		return identity.Records{Client: c.Client, Namespace: c.Namespace, Name: c.Inject.Revision + "-" + name}
	case s.options.StateDir != "":
		return records.Folder(filepath.Join(s.options.StateDir, name))
	}
	return records.Memory()
}

// identityProblems says why a renewed CA or a new trust domain is not taken up.
func (s *Server) identityProblems() (problems []health.Problem) {
	if s.authority == nil {
		return nil
	}
	for _, fault := range []error{s.authority.Fault(), s.trustDomains.Fault()} {
		if fault != nil {
			problems = append(problems, health.Problem{Kind: health.KindCA, Severity: health.Error, Message: fault.Error()})
		}
	}
	if s.trustDomains.Pending() {
		const message = "the CA will sign with the new trust domain once every proxy accepts it"
		problems = append(problems, health.Problem{Kind: health.KindCA, Severity: health.Pending, Message: message})
	}
	return problems
}
