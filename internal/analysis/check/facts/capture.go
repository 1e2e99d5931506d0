package facts

import (
	"slices"
	"strconv"
	"strings"

	"telltale/internal/model/mesh"
)

// Bypasses reports whether connections to a port of a workload skip its proxy.
func Bypasses(w *mesh.Workload, port uint32) bool {
	included, limited := w.Annotations[includedInbound]
	return Listed(w, ExcludedInbound, port) || limited && included != "*" && !Listed(w, includedInbound, port)
}

// LeavesUncaptured reports whether calls to a port bypass the caller's sidecar, whatever their address.
func LeavesUncaptured(w *mesh.Workload, port uint32) bool {
	const prefix = "traffic.sidecar.istio.io/"
	ranges, limited := w.Annotations[prefix+"includeOutboundIPRanges"]
	return Listed(w, prefix+"excludeOutboundPorts", port) ||
		strings.Contains(w.Annotations[prefix+"excludeOutboundIPRanges"], "0.0.0.0/0") ||
		limited && ranges == "" && !Listed(w, prefix+"includeOutboundPorts", port)
}

const ExcludedInbound, includedInbound = "traffic.sidecar.istio.io/excludeInboundPorts", "traffic.sidecar.istio.io/includeInboundPorts"

// Listed reports whether an annotation's list has a port.
func Listed(w *mesh.Workload, annotation string, port uint32) bool {
	return slices.Contains(strings.Split(strings.ReplaceAll(w.Annotations[annotation], " ", ""), ","), strconv.Itoa(int(port)))
}
