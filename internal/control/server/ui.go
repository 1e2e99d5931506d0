package server

import "telltale/internal/analysis/ui"

// attachUI adds the web page, which like every route that shows config is behind guard.
func (s *Server) attachUI() {
	ui.Register(s.routes, ui.Source{Objects: s.engine.Objects, Findings: s.findings, Held: s.heldFindings, Options: s.options.Mesh})
}
