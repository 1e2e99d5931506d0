package server

import "telltale/internal/analysis/ui"

// attachUI adds the web page, which is behind guard like every route that shows config.
func (s *Server) attachUI() {
	ui.Register(s.routes, ui.Source{
		Objects: s.engine.Objects, Findings: s.findings, Held: s.heldFindings, Checking: s.checker.Behind, Options: s.options.Mesh,
	})
}
