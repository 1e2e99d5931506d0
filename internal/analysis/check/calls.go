package check

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"

	"telltale/internal/analysis/check/facts"
	"telltale/internal/analysis/check/rule"
	"telltale/internal/analysis/check/words"
	"telltale/internal/analysis/trace"
	"telltale/internal/base/finding"
	"telltale/internal/base/hostname"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
)

// failedCalls traces each call that a workload's environment shows, and reports those that fail and that no finding
// explains yet. The rules name causes and fixes; this makes sure that check never passes what trace shows failing.
func failedCalls(c *memo.Ctx, only []finding.Ref, known []finding.Finding) []finding.Finding {
	tracer, r := trace.New(c), &rule.Reporter{Ctx: c}
	callers := lists.Filter(mesh.Workloads(c), func(w *mesh.Workload) bool { return only == nil || slices.Contains(only, w.Object) })
	for _, w := range lists.FirstOfEach(callers, (*mesh.Workload).FullName) {
		for _, address := range facts.AddressesIn(c, w) {
			// A trace from a gateway is of a request that arrives there, and a trace cannot tell one container from another.
			if capture := mesh.CaptureOf(c, w); w.Proxy == mesh.Router || len(capture.Bypassing) > 0 && !capture.AllBypass {
				break
			}
			result, err := tracer.Walk(tracer.PartyOf(w), trace.Request{URL: urlOf(address)})
			if err != nil { // The address has no port, or the caller is proxyless.
				continue
			}
			for _, o := range lists.Filter(result.Outcomes, failsEveryRequest) {
				severity, path := severityOf(c, address, o), tracer.PathOf(result, o)
				explains := func(f finding.Finding) bool { return f.Severity.AtLeast(severity) && path.Concerns(f) }
				if severity != "" && !slices.ContainsFunc(known, explains) {
					reportCall(r, address, o, severity)
				}
			}
		}
	}
	return r.Reported()
}

// urlOf is the request that stands for a call. Unless the address says http or https, it speaks what its port declares.
func urlOf(a facts.Address) string {
	var port mesh.Port
	if a.Service != nil && a.Port == 0 && len(a.Service.Ports) == 1 {
		port = a.Service.Ports[0]
	} else if a.Service != nil {
		port, _ = a.Service.Port(a.Port)
	}
	scheme := "tcp"
	switch {
	case a.Scheme == "http" || a.Scheme == "https":
		scheme = a.Scheme
	case port.Protocol == mesh.UDP:
		return ""
	case port.Protocol.IsHTTP2():
		scheme = "h2c"
	case port.Protocol.IsHTTP():
		scheme = "http"
	case port.Protocol.IsTLS():
		scheme = "tls"
	}
	return fmt.Sprintf("%s://%s:%d", scheme, a.Name, cmp.Or(a.Port, port.Number))
}

// failsEveryRequest reports whether an outcome is a failure that the request's method, path and token have no part in.
// It leaves out what a route or an injected fault answers on purpose, and rejected config, which has its own finding.
func failsEveryRequest(o trace.Outcome) bool {
	if o.Unjudged || o.Status != 0 && o.Status != http.StatusBadGateway && o.Status != http.StatusServiceUnavailable {
		return false
	}
	last := o.Steps[len(o.Steps)-1]
	return last.Missing || !slices.Contains([]trace.Stage{trace.StageRoute, trace.StageFault, trace.StageRefused}, last.Stage)
}

// severityOf follows the evidence that a call fails. It is empty if the input shows too little for a finding to be of use.
func severityOf(c *memo.Ctx, a facts.Address, o trace.Outcome) finding.Severity {
	home, target := a.From.Object.Namespace, a.From.Object.Namespace
	if a.Service != nil {
		target = a.Service.Namespace
	} else if _, namespace, inCluster := hostname.SplitService(a.Host, mesh.OptionsOf(c).Domain); inCluster {
		target = namespace
	}
	seesBoth := facts.HasAll(c, home) && facts.HasAll(c, target)
	last := o.Steps[len(o.Steps)-1]
	missing := a.Service == nil || last.Missing
	// A port that a Service lacks, or a policy that cuts the caller off, is evidence enough without the rest of the namespaces.
	selfEvident := slices.Contains([]trace.Stage{trace.StageNetwork, trace.StageNetworkPolicy, trace.StageDeny, trace.StageAllow},
		last.Stage) &&
		!facts.IsOpen(c, home) && !facts.IsOpen(c, target) && onlyIn(last.Sources, home, target) && !last.OfProxy
	switch {
	case missing && !seesBoth:
		return ""
	case missing && facts.IsComplete(c): // The address may be of a feature that is turned off.
		return finding.Warning
	case missing || !seesBoth && !selfEvident || slices.ContainsFunc(o.Steps, func(s trace.Step) bool { return s.Assumed }):
		return finding.Info
	}
	return finding.Error
}

func reportCall(r *rule.Reporter, a facts.Address, o trace.Outcome, severity finding.Severity) {
	at := a.At
	for _, source := range o.Steps[len(o.Steps)-1].Sources {
		if source.Field != "" && mesh.Object(r.Ctx, source.Object) != nil {
			at = source.Origin
			break
		}
	}
	d := r.Report(finding.CallFails, at, "%s calls %s: %s", a.From.FullName(), urlOf(a), o.Reason).
		Note("%s of its calls get %s", trace.Percent(o.Percent), o.Verdict()).See(a.At, words.GivenAddress).
		Help("correct the address, or the step at which `telltale trace --from %s.%s %s PATH` ends", a.From.Name, a.From.Object.Namespace,
			urlOf(a))
	if severity == finding.Info {
		d.IfSure(false)
	}
	d.As(severity)
}

func onlyIn(sources []trace.Source, namespaces ...string) bool {
	return lists.All(sources, func(s trace.Source) bool { return slices.Contains(namespaces, s.Object.Namespace) })
}
