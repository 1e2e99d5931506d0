// Package server wires sources, rollout, the engine, the CA and xDS into telltale serve.
//
// It decides nothing about config. What it adds is who may ask for what, the
// pace at which edits are applied, and the HTTP routes that report on the rest.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"telltale/internal/compiler/engine"
	"telltale/internal/control/blame"
	"telltale/internal/control/ca"
	"telltale/internal/control/debugapi"
	"telltale/internal/control/health"
	"telltale/internal/control/rollout"
	"telltale/internal/control/roster"
	"telltale/internal/control/trustdomain"
	"telltale/internal/control/xds"
	"telltale/internal/model/mesh"
	"telltale/internal/source/jwks"
)

// After this, connections that have not closed by themselves are cut.
const drainTime = 5 * time.Second

// Options configure a Server.
type Options struct {
	Source Source
	// An empty address turns that listener off.
	XDSAddr, TLSAddr, HTTPAddr string
	// StateDir keeps the CA's root and the last good versions. If it is empty, they last as long as the process.
	StateDir string
	// DebugToken returns what admits callers from off loopback to the /debug routes. If it is nil or empty, none is admitted.
	DebugToken func() string
	// WorkloadGrace is how long a registered workload outlives its agent.
	WorkloadGrace time.Duration

	Mesh    mesh.Options
	Rollout rollout.Options
	XDS     xds.Options
	// CA needs no Store, which is then the state folder.
	CA ca.Options
	// JWKSCAFile holds roots to trust for JWT issuers, beside the system's.
	JWKSCAFile string
	Logger     *slog.Logger

	cluster *cluster // set by UseCluster
}

// Addresses are those that a Server is bound to.
type Addresses struct {
	XDS     string `json:"xds,omitempty"`
	TLS     string `json:"xdsTLS,omitempty"`
	HTTP    string `json:"http,omitempty"`
	Webhook string `json:"webhook,omitempty"`
}

// Server is a control plane.
type Server struct {
	options  Options
	log      *slog.Logger
	registry *prometheus.Registry
	engine   *engine.Engine
	rollout  *rollout.Rollout
	feed     *feed
	blame    *blame.Finder
	roster   *roster.Roster
	health   *health.Monitor
	checker  checker
	watchdog watchdog
	keys     *jwks.Fetcher
	xds      *xds.Server

	// These two are nil without the TLS port.
	authority    *ca.Authority
	trustDomains *trustdomain.Keeper

	plain, secure *grpc.Server
	routes        *http.ServeMux // served through handler

	listeners struct{ xds, tls, http, webhook net.Listener }
	ready     chan struct{} // closed once proxies may be answered
	readyOnce sync.Once
	// tasks run for as long as the server. Each ends when its context does; an error stops the server.
	tasks []func(context.Context) error
}

// New binds the addresses and opens the state folder. Nothing is answered until Run.
func New(ctx context.Context, options Options) (*Server, error) {
	if options.DebugToken == nil {
		options.DebugToken = func() string { return "" }
	}
	s := &Server{
		options: options, log: cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
		registry: prometheus.NewRegistry(), engine: engine.New(options.Mesh),
		routes: http.NewServeMux(), ready: make(chan struct{}),
	}
	if err := s.listen(); err != nil {
		return nil, errors.Join(err, s.unlisten())
	}
	s.blame, s.roster = blame.New(s.engine.Object), roster.Open(options.StateDir, s.log)
	if err := s.openRollout(); err != nil {
		return nil, errors.Join(err, s.unlisten())
	}
	s.feed = newFeed(s.apply, burstQuiet, burstCeiling)

	options.XDS.Logger, options.XDS.Metrics, options.XDS.OnReject = s.log, s.registry, s.logRejection
	s.xds = xds.New(proxies{s}, options.XDS)
	s.plain = s.xds.GRPC()
	if options.TLSAddr != "" {
		if err := s.openCA(ctx); err != nil {
			return nil, errors.Join(err, s.unlisten())
		}
		s.secure = s.xds.GRPC(grpc.Creds(credentials.NewTLS(s.authority.ServerTLS())))
		s.authority.Register(s.secure)
	}
	s.attach()
	return s, nil
}

// attach adds the parts that bring their own tasks, routes or gRPC services.
func (s *Server) attach() {
	s.attachHealth()
	s.attachSource()
	s.attachAdmission()
	s.attachKeys()
	s.attachAgents()
	s.attachLiveness()
	s.attachExpiry()
	s.attachUI()
	s.attachFindings()
	s.attachCluster()
}

func (s *Server) listen() (err error) {
	bind := func(flag, addr string) net.Listener {
		if addr == "" || err != nil {
			return nil
		}
		listener, failure := net.Listen("tcp", addr)
		if failure != nil {
			err = fmt.Errorf("%s: %w", flag, failure)
		}
		return listener
	}
	s.listeners.xds = bind("--xds-addr", s.options.XDSAddr)
	s.listeners.tls = bind("--xds-tls-addr", s.options.TLSAddr)
	s.listeners.http = bind("--http-addr", s.options.HTTPAddr)
	if c := s.options.cluster; c != nil {
		s.listeners.webhook = bind("--webhook-addr", c.WebhookAddr)
	}
	if addr := s.Addresses().XDS; addr != "" && !debugapi.IsLoopback(addr) {
		s.log.Warn("the plain-text xDS port is not on loopback, so whoever reaches it can read any proxy's config", "address", addr)
	}
	return err
}

func (s *Server) unlisten() (err error) {
	for _, listener := range []net.Listener{s.listeners.xds, s.listeners.tls, s.listeners.http, s.listeners.webhook} {
		if listener != nil {
			err = errors.Join(err, listener.Close())
		}
	}
	return err
}

// Addresses returns where the server listens, with any port 0 resolved.
func (s *Server) Addresses() Addresses {
	of := func(listener net.Listener) string {
		if listener == nil {
			return ""
		}
		return listener.Addr().String()
	}
	return Addresses{of(s.listeners.xds), of(s.listeners.tls), of(s.listeners.http), of(s.listeners.webhook)}
}

// Run serves until ctx ends or a part fails, and then drains.
func (s *Server) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, task := range s.tasks {
		group.Go(func() error { return task(ctx) })
	}
	context.AfterFunc(ctx, s.xds.Drain)
	group.Go(func() error { return serveGRPC(ctx, s.plain, s.listeners.xds) })
	group.Go(func() error { return serveGRPC(ctx, s.secure, s.listeners.tls) })
	group.Go(func() error { return s.serveHTTP(ctx) })
	group.Go(func() error {
		<-ctx.Done()
		s.log.Info("draining")
		return nil
	})
	return group.Wait()
}

func serveGRPC(ctx context.Context, server *grpc.Server, listener net.Listener) error {
	if listener == nil {
		return nil
	}
	defer context.AfterFunc(ctx, func() {
		defer time.AfterFunc(drainTime, server.Stop).Stop()
		server.GracefulStop()
	})()
	if err := server.Serve(listener); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

// handler keeps the routes that show config from callers who may not see it.
func (s *Server) handler() http.Handler { return debugapi.Guard(s.options.DebugToken, s.routes) }

func (s *Server) serveHTTP(ctx context.Context) error {
	if s.listeners.http == nil {
		return nil
	}
	server := &http.Server{
		Handler: s.handler(), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 64 << 10,
		BaseContext: func(net.Listener) context.Context { return ctx },
		ErrorLog:    slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(s.listeners.http) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if server.Shutdown(drain) != nil {
		return server.Close()
	}
	return nil
}

// Ready is closed once proxies may be answered.
func (s *Server) Ready() <-chan struct{} { return s.ready }

func (s *Server) isReady() bool {
	select {
	case <-s.ready:
		return true
	default:
		return false
	}
}
