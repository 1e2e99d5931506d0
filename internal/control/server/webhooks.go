package server

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"telltale/internal/control/webhook"
)

func (s *Server) attachWebhooks(c *cluster) {
	if s.listeners.webhook == nil {
		return
	}
	routes := http.NewServeMux()
	validator := webhook.NewValidator(s.engine, s.options.Mesh, c.watching.Concerns)
	routes.Handle("POST /validate", validator.Enforcing())
	routes.Handle("POST /advise", validator.Advising(s.scope(c).Reaches))
	if c.Inject.Image != "" {
		routes.Handle("POST /inject", webhook.Inject(s.engine, c.Inject))
	}
	server := &http.Server{
		Handler: routes, TLSConfig: s.authority.ServerTLS(), ReadHeaderTimeout: 10 * time.Second, ReadTimeout: 30 * time.Second,
		IdleTimeout: time.Minute, ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	server.TLSConfig.ClientAuth = tls.NoClientCert
	s.tasks = append(s.tasks, s.onceReady(func(ctx context.Context) error {
		failed := make(chan error, 1)
		go func() { failed <- server.ServeTLS(s.listeners.webhook, "", "") }()
		select {
		case err := <-failed:
			return err
		case <-ctx.Done():
		}
		drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTime)
		defer cancel()
		if err := server.Shutdown(drain); !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		return server.Close()
	}))
}
