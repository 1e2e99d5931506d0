package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/compiler/engine"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/internal/source/files"
)

// inputFlags are how every offline command is told what mesh to look at.
type inputFlags struct {
	namespace    string
	meshConfig   string
	istioVersion string
	domain       string
	build        *choice
	cluster      clusterFlags
}

func addInputFlags(cmd *cobra.Command) *inputFlags {
	in, flags := &inputFlags{}, cmd.Flags()
	flags.StringVarP(&in.namespace, "namespace", "n", "default", "namespace of objects that name none")
	flags.StringVar(&in.meshConfig, "mesh-config", "", "`file` with the mesh config, in place of ConfigMap istio-system/istio")
	flags.StringVar(&in.istioVersion, "istio-version", mesh.DefaultIstioVersion, "version of proxies whose image does not tell")
	flags.StringVar(&in.domain, "domain", "cluster.local", "DNS suffix of the cluster")
	in.build = choiceFlag(cmd, "proxy-build", "", "which Envoy the proxies run", string(mesh.Istio), string(mesh.Upstream))
	in.cluster.add(cmd)
	return in
}

func (in *inputFlags) options() mesh.Options {
	return mesh.Options{Domain: in.domain, IstioVersion: in.istioVersion, Build: mesh.Build(in.build.value), Offline: true}
}

// load reads the paths, over the cluster if one is named.
func (in *inputFlags) load(cmd *cobra.Command, paths []string) (local resource.Update, err error) {
	if len(paths) > 0 || !in.cluster.given() {
		if local, err = in.loadFiles(cmd, paths); err != nil {
			return local, err
		}
	}
	return in.complete(cmd, local)
}

// loadFiles fails if the paths hold no manifest at all.
func (in *inputFlags) loadFiles(cmd *cobra.Command, paths []string) (resource.Update, error) {
	if len(paths) == 0 {
		return resource.Update{}, errors.New("give a file, a folder, or - for standard input")
	}
	update, err := files.Load(paths, cmd.InOrStdin(), resource.Options{Namespace: in.namespace})
	if err != nil {
		return update, err
	}
	if len(update.Upserts) == 0 && len(update.Unreadable) == 0 {
		return update, fmt.Errorf("no manifests in %s", strings.Join(paths, ", "))
	}
	return update, nil
}

// complete adds what the flags name: the cluster's objects, and the mesh config.
func (in *inputFlags) complete(cmd *cobra.Command, update resource.Update) (_ resource.Update, err error) {
	if update.Upserts, err = in.cluster.overlay(cmd, slices.Clone(update.Upserts)); err != nil {
		return update, err
	}
	return in.withMeshConfig(update)
}

func (in *inputFlags) withMeshConfig(update resource.Update) (resource.Update, error) {
	if in.meshConfig != "" {
		config, err := files.LoadMeshConfig(in.meshConfig)
		if err != nil {
			return update, err
		}
		update.Upserts = slices.DeleteFunc(update.Upserts, func(o *resource.Object) bool { return o.Ref == config.Ref })
		update.Upserts = append(update.Upserts, config)
	}
	return update, nil
}

// loadMesh loads the paths into an engine, as `serve` would with no earlier versions to fall back on.
// It prints the input's errors; with any, the answer may be incomplete, and clean is false.
func (in *inputFlags) loadMesh(cmd *cobra.Command, paths []string) (e *engine.Engine, clean bool, err error) {
	update, err := in.load(cmd, paths)
	if err != nil {
		return nil, false, err
	}
	clean, err = printFaults(cmd, update)
	return engine.Load(update.Upserts, in.options()), clean, err
}

// printFaults prints the errors that objects have on their own.
func printFaults(cmd *cobra.Command, update resource.Update) (clean bool, err error) {
	faults := slices.Clone(update.Unreadable)
	for _, o := range update.Upserts {
		faults = append(faults, o.Findings...)
	}
	faults = slices.DeleteFunc(faults, func(f finding.Finding) bool { return f.Severity != finding.Error })
	if len(faults) > 0 {
		err = finding.WriteText(cmd.ErrOrStderr(), finding.Sorted(faults))
	}
	return len(faults) == 0, err
}

// proxyNamed finds the proxy that NAME or NAME.NAMESPACE means.
func (in *inputFlags) proxyNamed(c *memo.Ctx, written string) (*mesh.Proxy, error) {
	if dot := strings.LastIndex(written, "."); dot >= 0 {
		if p := mesh.ProxyNamed(c, written[:dot], written[dot+1:]); p != nil {
			return p, nil
		}
	}
	if p := mesh.ProxyNamed(c, written, in.namespace); p != nil {
		return p, nil
	}
	const mostShown = 10
	var known []string
	for _, p := range mesh.Proxies(c) {
		known = append(known, p.Name+"."+p.Namespace)
	}
	if len(known) == 0 {
		return nil, fmt.Errorf("no proxy is called %q: the input has no workload with a proxy", written)
	}
	if len(known) > mostShown {
		known = append(known[:mostShown], fmt.Sprintf("and %d more", len(known)-mostShown))
	}
	return nil, fmt.Errorf("no proxy is called %q; the input has %s", written, strings.Join(known, ", "))
}
