package testbed

// SetArgs replaces the further flags for the next start of the control plane.
func (m *Mesh) SetArgs(args ...string) { m.options.Args = args }

// Metric returns the value of one of the control plane's series, which must exist.
func (m *Mesh) Metric(series string) float64 {
	m.t.Helper()
	page, err := m.Get("/metrics")
	Must(m.t, err)
	return metricIn(m.t, page, series)
}
