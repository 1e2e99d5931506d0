package server

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/klog/v2"

	"telltale/internal/base/finding"
	"telltale/internal/control/incluster/deployer"
	"telltale/internal/control/incluster/entries"
	"telltale/internal/control/incluster/identity"
	"telltale/internal/control/incluster/lastgood"
	"telltale/internal/control/incluster/replica"
	"telltale/internal/control/incluster/scope"
	"telltale/internal/control/incluster/status"
	"telltale/internal/control/rollout"
	"telltale/internal/control/webhook"
	"telltale/internal/model/gatewayapi"
	"telltale/internal/model/inject"
	"telltale/internal/model/resource"
	"telltale/internal/source/kube"
)

// firstContact bounds the requests without which a replica cannot start.
const firstContact = time.Minute

// ClusterOptions describe a control plane on Kubernetes.
type ClusterOptions struct {
	Client *kube.Client
	// Namespace holds telltale's own Secrets and Leases, whose names start with Inject.Revision.
	Namespace string
	// ReadOnly keeps all state in this process or its state folder, as when serving files.
	ReadOnly      bool
	MeshConfigMap finding.Ref
	// CASecret names the operator's or istiod's CA, in place of one that telltale makes.
	CASecret finding.Ref
	// Istiod names the Service of an istiod whose place this control plane takes, if any. Istio's own agents are then served.
	Istiod finding.Ref
	// WebhookAddr turns the admission webhooks on. Pods are injected only if Inject has an Image.
	WebhookAddr string
	Inject      inject.Options
	// OptedInStatus says that namespaces which are not labelled for this revision may be istiod's.
	// Their objects then get a status only if they reach our proxies and are not in effect.
	OptedInStatus bool
	// ManualGateways leaves it to the user to run the pods of each Gateway of the Gateway API.
	ManualGateways bool
	// AdvertiseHost is where other replicas reach this one's HTTP port.
	AdvertiseHost string
}

// cluster is what a Server has on Kubernetes alone.
type cluster struct {
	ClusterOptions
	watching kube.Options
	source   *kube.Source
	access   *identity.Access

	// These are nil if ReadOnly.
	group    *replica.Group
	lastGood *lastgood.Store
	entries  *entries.Writer
}

// UseCluster points the options at a cluster: for objects, identity and state. It fails if the API server cannot be reached.
func (o *Options) UseCluster(ctx context.Context, options ClusterOptions) error {
	ctx, cancel := context.WithTimeout(ctx, firstContact)
	defer cancel()
	client, revision, log := options.Client, options.Inject.Revision, cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	klog.SetSlogLogger(log) // else client-go's own lines would be in another format
	if err := client.Ping(ctx); err != nil {
		return fmt.Errorf("cannot reach the API server at %s: %w", client.Host, err)
	}
	c := &cluster{ClusterOptions: options}
	c.watching = kube.Options{
		Revision: revision, MeshConfigMap: options.MeshConfigMap, Installed: time.Now().Truncate(time.Second), Log: log,
	}
	if from := options.CASecret; from.Name != "" {
		o.CA.Store = identity.RootSecret{Client: client, Namespace: from.Namespace, Name: from.Name, Borrowed: true}
	}
	if !options.ReadOnly {
		if err := c.openState(ctx, o, log); err != nil {
			return err
		}
	}
	if err := client.CheckMeshConfigMap(ctx, options.MeshConfigMap); err != nil && !c.remembersMeshConfig(o.StateDir) {
		return err
	}
	c.source = kube.NewSource(client, c.watching)
	c.access = identity.NewAccess(client, c.source.Has, log)
	if !options.ReadOnly {
		c.entries = &entries.Writer{
			Client: client, Source: c.source, Group: c.group, Revision: revision, Adopt: options.Istiod.Name != "", Log: log,
		}
	}
	tokens := identity.Tokens{Client: client, Audiences: []string{revision}}
	if istiod := options.Istiod; istiod.Name != "" {
		tokens.Audiences = append(tokens.Audiences, identity.IstioAudience)
		o.CA.Hosts = append(o.CA.Hosts, istiod.Name+"."+istiod.Namespace+".svc")
	}
	o.CA.Authenticators = append(o.CA.Authenticators, tokens)
	o.CA.Hosts = append(o.CA.Hosts, revision+"."+options.Namespace+".svc")
	o.Source, o.cluster, o.Mesh.Controller = c.source, c, revision+gatewayapi.ControllerSuffix
	return nil
}

func (c *cluster) openState(ctx context.Context, o *Options, log *slog.Logger) error {
	revision := c.Inject.Revision
	install, err := replica.OpenInstall(ctx, c.Client, c.Namespace, revision)
	if err != nil {
		return fmt.Errorf("%w; with --read-only, telltale writes nothing to the cluster", err)
	}
	if c.lastGood, err = lastgood.Open(ctx, c.Client, c.Namespace, revision); err != nil {
		return err
	}
	c.watching.Installed, c.group = install.Time, replica.NewGroup(c.Client, c.Namespace, revision, log)
	o.Rollout.Store = c.lastGood
	if o.DebugToken == nil {
		o.DebugToken = func() string { return install.Token }
	}
	if o.CA.Store == nil {
		o.CA.Store = identity.RootSecret{Client: c.Client, Namespace: c.Namespace, Name: revision + "-ca"}
	}
	return nil
}

// remembersMeshConfig reports whether there is a last good version, to serve while the ConfigMap is lost.
func (c *cluster) remembersMeshConfig(stateDir string) bool {
	var saved map[finding.Ref]rollout.Saved
	if c.lastGood != nil {
		saved, _ = c.lastGood.Load() // it is in memory
	} else if stateDir != "" {
		journal := rollout.NewJournal(stateDir)
		defer journal.Close()     //nolint:errcheck // only read
		saved, _ = journal.Load() // a damaged one remembers nothing
	}
	return saved[resource.MeshConfigRef].Good != nil
}

func (s *Server) attachCluster() {
	c := s.options.cluster
	if c == nil {
		return
	}
	validator := webhook.NewValidator(s.feed.Expected, s.options.Mesh, c.watching.Concerns)
	webhooks := validator.Routes(s.scope(c).Reaches, webhook.Injector{Engine: s.engine, Options: c.Inject, NamespaceLabels: c.labelsOf})
	if c.WebhookAddr != "" {
		s.tasks = append(s.tasks, s.onceReady(func(ctx context.Context) error { return s.serveWebhooks(ctx, webhooks) }))
	}
	if c.ReadOnly {
		return
	}
	leading := promauto.With(s.registry).NewGauge(prometheus.GaugeOpts{
		Name: "telltale_leader", Help: "1 on the replica that writes to the cluster.",
	})
	jobs := append(s.leaderJobs(c), func(ctx context.Context) {
		leading.Set(1)
		<-ctx.Done()
		leading.Set(0)
	})
	report := func() string { return status.Report(status.Verdicts(s.health.ObjectProblems())) }
	load := func() (int, bool) { return s.xds.Proxies(), s.isReady() }
	s.start(func(ctx context.Context) { c.group.Announce(ctx, s.advertised(c), report, load) })
	s.startOnceReady(func(ctx context.Context) { c.group.Balance(ctx, s.xds.Proxies, s.xds.Shed) })
	s.startOnceReady(c.entries.Run)
	s.tasks = append(s.tasks, s.onceReady(func(ctx context.Context) error { return c.group.Lead(ctx, jobs...) }))
}

// labelsOf asks the watch and not the engine, which may not have a namespace yet that the same kubectl apply has made.
func (c *cluster) labelsOf(namespace string) map[string]string {
	if o := c.source.Get(finding.Ref{Kind: resource.Namespace, Name: namespace}).Object; o != nil {
		return o.Labels
	}
	return nil
}

func (s *Server) advertised(c *cluster) string {
	host, port, err := net.SplitHostPort(s.Addresses().HTTP)
	if err != nil { // the port is off
		return ""
	}
	if net.ParseIP(host).IsUnspecified() {
		host, _ = os.Hostname() // if that fails, others are told that they cannot reach it
	}
	return net.JoinHostPort(cmp.Or(c.AdvertiseHost, host), port)
}

func (s *Server) leaderJobs(c *cluster) []func(context.Context) {
	revision := c.Inject.Revision
	jobs := []func(context.Context){
		func(ctx context.Context) { c.lastGood.Write(ctx, s.log) },
		func(ctx context.Context) { c.entries.Sweep(ctx, s.options.WorkloadGrace) },
		status.AddressWriter{Client: c.Client, Source: c.source, Scope: s.scope(c), Log: s.log}.Run,
		func(ctx context.Context) {
			writer := status.Writer{
				Client: c.Client, Source: c.source, Type: revision + "/Accepted", Scope: s.scope(c), Verdicts: s.allVerdicts, Log: s.log,
			}
			writer.Run(ctx)
		},
	}
	jobs = append(jobs, s.gatewayJobs(c)...)
	if s.authority == nil {
		return jobs
	}
	publisher := identity.Publisher{Client: c.Client, Roots: s.authority.RootsPEM, Log: s.log}
	jobs = append(jobs, func(ctx context.Context) {
		publisher.ToNamespaces(ctx, inject.RootConfigMap(revision), s.scope(c).Namespaces)
	})
	if c.Istiod.Name != "" {
		jobs = append(jobs, func(ctx context.Context) { publisher.ToIstiosAgents(ctx, c.Istiod.Namespace, s.scope(c).Namespaces) })
	}
	if c.WebhookAddr != "" {
		jobs = append(jobs, func(ctx context.Context) { publisher.ToWebhooks(ctx, revision) })
	}
	return jobs
}

// gatewayJobs deploy the Gateways of the Gateway API, and write the status of its objects.
func (s *Server) gatewayJobs(c *cluster) []func(context.Context) {
	controllers := []string{s.options.Mesh.Controller}
	if s.options.Mesh.IstioClass {
		controllers = append(controllers, gatewayapi.IstioController)
	}
	gateways := &deployer.Deployer{
		Client: c.Client, Source: c.source, Engine: s.engine, Proxy: c.Inject, Controllers: controllers, Log: s.log,
	}
	writeStatus := func(ctx context.Context) {
		writer := status.GatewayWriter{
			Client: c.Client, Source: c.source, Scope: s.scope(c), Controllers: controllers, Type: c.Inject.Revision + "/Accepted",
			Verdicts: s.allVerdicts, Faults: gateways.Faults, Log: s.log,
		}
		writer.Run(ctx)
	}
	if c.ManualGateways {
		return []func(context.Context){writeStatus}
	}
	return []func(context.Context){writeStatus, gateways.Run}
}

func (s *Server) scope(c *cluster) scope.Scope {
	return scope.Scope{Engine: s.engine, Revision: c.Inject.Revision, SystemNamespace: c.Namespace, OnlyOptedIn: c.OptedInStatus}
}

// allVerdicts adds to this replica's verdicts those that the others have reported.
func (s *Server) allVerdicts() []status.Verdict {
	all := status.Verdicts(s.health.ObjectProblems())
	others, _ := s.options.cluster.group.Others()
	for _, other := range others {
		if !other.Silent {
			all = append(all, status.ReadReport(other.Report)...)
		}
	}
	return all
}
