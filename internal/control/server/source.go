package server

import (
	"context"
	"errors"
	"slices"
	"time"

	"telltale/internal/base/finding"
	"telltale/internal/compiler/compile/extension"
	"telltale/internal/control/rollout"
	"telltale/internal/model/resource"
	"telltale/internal/source/files"
)

// Source is where a server's objects come from.
type Source interface {
	// Run emits everything that there is, then each change, until ctx ends. An error stops the server.
	Run(ctx context.Context, emit func(resource.Update)) error
	// CatchUp returns once all that was written before the call has been emitted.
	CatchUp(ctx context.Context) error
}

// Folder is the Source of the manifests in and below dir.
func Folder(dir string, options resource.Options) Source { return files.NewFolder(dir, options) }

// call hands a loop a function to call when it has caught up, and waits for that.
func call(ctx context.Context, loop chan<- func()) error {
	done := make(chan struct{})
	select {
	case loop <- func() { close(done) }:
	case <-ctx.Done():
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func folderOf(source Source) (*files.Folder, bool) {
	if wrapped, ok := source.(*meshConfigFile); ok {
		return folderOf(wrapped.Source)
	}
	folder, ok := source.(*files.Folder)
	return folder, ok
}

// openRollout opens the last good versions, and lets a folder learn from them.
func (s *Server) openRollout() (err error) {
	options := s.options.Rollout
	folder, isFolder := folderOf(s.options.Source)
	options.StateDir, options.Logger, options.Folder = s.options.StateDir, s.log, isFolder
	options.OnRemoval = func() { s.feed.add(resource.Batch{}) } // an admission policy may have gone
	options.PluginProgress = func(plugin finding.Ref) (pending, rejected bool) {
		return s.xds.Progress(extension.ResourceName(plugin))
	}
	if s.rollout, err = rollout.New(s.engine, options); err == nil && isFolder {
		folder.Remember(s.rollout)
	}
	return err
}

func (s *Server) attachSource() {
	s.tasks = append(s.tasks,
		func(ctx context.Context) error { return s.options.Source.Run(ctx, s.feed.update) },
		func(ctx context.Context) error { s.feed.run(ctx); return nil },
		func(ctx context.Context) error { s.rollout.Run(ctx); return nil },
	)
}

// At start, proxies wait this long for JWT keys, without which they would refuse every token.
const keysPatience = 3 * time.Second

// apply is called by the feed alone.
func (s *Server) apply(update resource.Update) {
	ready := s.isReady()
	if ready {
		s.blame.Edited(update.Upserts)
	}
	s.logUnreadable(update.Unreadable)
	before := s.rollout.NotReady()
	s.rollout.Update(update)
	if reason := s.rollout.NotReady(); reason != "" && reason != before {
		s.log.Error("not ready", "cause", reason)
	}
	if ready && !touchesKeys(update.Batch) {
		return
	}
	needs, fetched := s.keysNeeded()
	s.keys.Want(needs)
	switch {
	case ready || !s.rollout.Ready():
	case fetched:
		s.becomeReady()
	default:
		time.AfterFunc(keysPatience, s.becomeReady)
	}
}

// logUnreadable logs each finding once, when it first appears.
func (s *Server) logUnreadable(now []finding.Finding) {
	before := s.rollout.Unreadable()
	for _, f := range now {
		switch {
		case slices.ContainsFunc(before, func(old finding.Finding) bool { return old.Position == f.Position && old.Message == f.Message }):
		case f.Severity == finding.Error:
			s.log.Error("cannot read input; objects last read from it stay in force", "at", f.Position.String(), "code", f.Code, "problem", f.Message)
		default:
			s.log.Warn(f.Message, "at", f.Position.String(), "code", f.Code, "fix", f.Fix)
		}
	}
}

func (s *Server) becomeReady() {
	s.readyOnce.Do(func() {
		close(s.ready)
		s.log.Info("ready")
	})
}

// catchUp returns once all that was written before the call has been put to rollout. It fails only when ctx ends.
func (s *Server) catchUp(ctx context.Context) error {
	reason := errors.New("a file is still being written, or the source is slow")
	for {
		err := s.options.Source.CatchUp(ctx)
		if err == nil && call(ctx, s.feed.flushes) == nil {
			return nil
		}
		if ctx.Err() == nil {
			reason = err
		}
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return reason
		}
	}
}
