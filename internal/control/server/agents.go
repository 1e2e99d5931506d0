package server

import (
	"cmp"
	"context"
	"path/filepath"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	meshconfig "istio.io/api/mesh/v1alpha1"
	networking "istio.io/api/networking/v1alpha3"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/control/health"
	"telltale/internal/control/registration"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/internal/protocol/link"
	"telltale/internal/protocol/proxyconfig"
	"telltale/internal/protocol/spiffe"
)

// attachAgents gives agents their ProxyConfig and their places in WorkloadGroups.
func (s *Server) attachAgents() {
	options := registration.Options{Lookup: s.engine.Object, Emit: s.feed.add, Grace: s.options.WorkloadGrace, Log: s.log}
	if c := s.options.cluster; c != nil && !c.ReadOnly {
		options.Emit = c.entries.Register
	} else if s.options.StateDir != "" {
		options.File = filepath.Join(s.options.StateDir, "workloads.json")
	}
	registry, stopping := registration.New(options), make(chan struct{})
	hub := &link.Hub{
		Admit: s.admit, ProxyConfig: s.proxyConfigOf, Stopping: stopping,
		Join: func(node *corev3.Node, id spiffe.Identity) (link.Member, error) {
			p, err := s.parseNode(node)
			if err != nil {
				return nil, err
			}
			return registry.Join(registration.Claim{
				Identity: id, Group: p.Metadata[link.GroupKey], Address: p.IPs[0], Network: p.Metadata["NETWORK"], Labels: p.Labels.Map(),
				Locality: strings.TrimRight(p.Locality.Region+"/"+p.Locality.Zone+"/"+p.Locality.SubZone, "/"),
			}), nil
		},
	}
	hub.Register(s.plain)
	if s.secure != nil {
		hub.Register(s.secure)
	}
	s.tasks = append(s.tasks, func(ctx context.Context) error {
		defer close(stopping)
		select {
		case <-s.ready:
			registry.Run(ctx)
		case <-ctx.Done():
		}
		return nil
	})
}

func (s *Server) parseNode(node *corev3.Node) (*mesh.Proxy, error) {
	p, err := mesh.ParseNode(node, s.options.Mesh)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return p, nil
}

func (s *Server) proxyConfigOf(_ context.Context, node *corev3.Node) (config *meshconfig.ProxyConfig, err error) {
	p, err := s.parseNode(node)
	if err != nil {
		return nil, err
	}
	s.roster.Starting(health.ProxyName(p.Name, p.Namespace))
	s.engine.Read(func(c *memo.Ctx) {
		p = mesh.Complete(c, p)
		ref := finding.Ref{Kind: resource.WorkloadGroup, Namespace: p.Namespace, Name: p.Metadata[link.GroupKey]}
		group := resource.Spec[*networking.WorkloadGroup](mesh.Object(c, ref))
		key := mesh.ProxyConfigKey{Namespace: p.Namespace, Labels: mesh.LabelsOf(registration.Labels(p.Labels.Map(), group))}
		key.Annotation = cmp.Or(p.Annotations[proxyconfig.Annotation], group.GetMetadata().GetAnnotations()[proxyconfig.Annotation])
		if w := mesh.WorkloadOf(c, p.Workload); w != nil {
			key.Annotation = cmp.Or(key.Annotation, w.Annotations[proxyconfig.Annotation])
		}
		var layers []proxyconfig.Layer
		if layers, err = mesh.ProxyConfigLayers(c, key, finding.Origin{}); err != nil {
			err = status.Errorf(codes.InvalidArgument, "the annotation %s: %v", proxyconfig.Annotation, err)
		}
		config = proxyconfig.Merge(layers...)
	})
	return config, err
}
