package server

import (
	"telltale/internal/admission/gate"
	"telltale/internal/model/resource"
)

// attachAdmission puts a folder's edits to the folder's own policies. An API server has done that already.
func (s *Server) attachAdmission() {
	if _, ok := folderOf(s.options.Source); !ok {
		return
	}
	g, apply := gate.New(s.rollout, s.log), s.feed.apply
	s.feed.apply = func(update resource.Update) {
		for apply(g.Review(update)); g.Unsettled(); {
			apply(g.Review(resource.Update{Unreadable: update.Unreadable}))
		}
	}
}
