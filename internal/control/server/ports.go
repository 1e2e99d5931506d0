package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"google.golang.org/grpc"

	"telltale/internal/control/debugapi"
)

// After this, connections that have not closed by themselves are cut.
const drainTime = 5 * time.Second

// Addresses are those that a Server is bound to.
type Addresses struct {
	XDS     string `json:"xds,omitempty"`
	TLS     string `json:"xdsTLS,omitempty"`
	HTTP    string `json:"http,omitempty"`
	Webhook string `json:"webhook,omitempty"`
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

// serveDebug ends the requests under way at once when ctx ends, since a wait would otherwise hold up the shutdown.
func (s *Server) serveDebug(ctx context.Context) error {
	server := &http.Server{Handler: s.handler(), MaxHeaderBytes: 64 << 10, BaseContext: func(net.Listener) context.Context { return ctx }}
	return s.serveHTTP(ctx, server, s.listeners.http, time.Second)
}

func (s *Server) serveWebhooks(ctx context.Context, routes http.Handler) error {
	server := &http.Server{Handler: routes, TLSConfig: s.authority.ServerTLS(), ReadTimeout: 30 * time.Second}
	server.TLSConfig.ClientAuth = tls.NoClientCert
	return s.serveHTTP(ctx, server, s.listeners.webhook, drainTime)
}

// serveHTTP serves until ctx ends, and then gives requests some time to finish. A nil listener is off.
func (s *Server) serveHTTP(ctx context.Context, server *http.Server, listener net.Listener, finishTime time.Duration) error {
	if listener == nil {
		return nil
	}
	server.ReadHeaderTimeout, server.IdleTimeout = 10*time.Second, time.Minute
	server.ErrorLog = slog.NewLogLogger(s.log.Handler(), slog.LevelWarn)
	failed := make(chan error, 1)
	if server.TLSConfig == nil {
		go func() { failed <- server.Serve(listener) }()
	} else {
		go func() { failed <- server.ServeTLS(listener, "", "") }()
	}
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	finish, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishTime)
	defer cancel()
	if server.Shutdown(finish) != nil {
		return server.Close()
	}
	return nil
}
