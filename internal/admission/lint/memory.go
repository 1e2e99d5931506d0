package lint

import (
	"crypto/sha256"
	"fmt"
	"io"
	"slices"

	"telltale/internal/admission"
	"telltale/internal/admission/stored"
	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/model/resource"
)

// Memory lets the targets of a repo share the work on the policies that they share.
// The zero value is ready for use, by one call at a time and with one Server.
type Memory struct {
	cluster  *admission.Cluster // the last, for its compiled policies
	examined map[digest][]finding.Finding
}

type digest [sha256.Size]byte

func (m *Memory) newCluster(objects []*resource.Object, server admission.Server) *admission.Cluster {
	if m.examined == nil {
		m.examined = map[digest][]finding.Finding{}
	}
	m.cluster = admission.New(objects, admission.Options{Server: server, AllAccounts: true, Previous: m.cluster})
	return m.cluster
}

// examineOnce is examine, unless an earlier call has examined the same policy in the same surroundings.
func (l *linter) examineOnce(p *admission.Policy) {
	memory, inputs := l.options.Memory, l.inputsOf(p)
	found, known := memory.examined[inputs]
	if !known {
		before := len(l.findings)
		l.namesRead = false
		l.examine(p)
		if found, l.findings = slices.Clone(l.findings[before:]), l.findings[:before]; !l.namesRead {
			memory.examined[inputs] = found
		}
	}
	for _, f := range found {
		f.Notes = slices.Clone(f.Notes)
		l.findings = append(l.findings, f)
	}
}

// inputsOf covers all that examine reads of a cluster, but for the names of its namespaces and accounts.
func (l *linter) inputsOf(p *admission.Policy) digest {
	hash := sha256.New()
	bindings := l.BindingsOf(p)
	writeObjects(hash, append(lists.Map(bindings, func(b *admission.Binding) *resource.Object { return b.Object }), p.Object))
	if r := l.ParamResource(p); r != nil {
		_, _ = fmt.Fprintln(hash, r.GVK()) // a hash takes every write
		writeObjects(hash, lists.Filter(l.ObjectsOf(r.GVK().GroupKind()), func(o *resource.Object) bool {
			return slices.ContainsFunc(bindings, func(b *admission.Binding) bool { return b.RefersTo(o) })
		}))
	}
	_, _ = hash.Write(l.schemas[:])
	return digest(hash.Sum(nil))
}

// schemasOf covers the objects that decide which fields there are, and which of them the server fills in.
func schemasOf(objects []*resource.Object) digest {
	hash := sha256.New()
	writeObjects(hash, lists.Filter(objects, func(o *resource.Object) bool {
		if o.Kind == "ServiceAccount" {
			return o.Name == "default" // that of a pod which names none
		}
		return o.Kind == "CustomResourceDefinition" || slices.Contains(stored.Kinds, o.Kind)
	}))
	return digest(hash.Sum(nil))
}

func writeObjects(hash io.Writer, objects []*resource.Object) {
	for _, o := range objects {
		_, _ = fmt.Fprintf(hash, "%s\n%s\n", o.Ref, o.JSON)
	}
}
