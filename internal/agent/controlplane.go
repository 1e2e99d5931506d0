package agent

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"telltale/internal/base/retry"
	"telltale/internal/protocol/pki"
	"telltale/internal/protocol/roothint"
)

const (
	callTimeout = 30 * time.Second
	firstPause  = 100 * time.Millisecond
	lastPause   = 5 * time.Second
)

// controlPlane dials with the newest credentials that the agent has.
type controlPlane struct {
	config    *Config
	clusterID string
	log       *slog.Logger

	identity   atomic.Pointer[workloadCert]    // nil until there is a certificate
	spare      atomic.Pointer[grpc.ClientConn] // to a replica that answered when another hung; the next call takes it
	configured atomic.Bool                     // Envoy has taken its first config
	obstacle   reason                          // what keeps config away, as last heard
}

type callFunc func(context.Context, *grpc.ClientConn) error

// call runs use on a connection of its own, and ends it early if its replica hangs. A connection shows
// its certificate only once, at the start, and the control plane would refuse one that has expired since.
func (p *controlPlane) call(ctx context.Context, use callFunc) error { return p.run(ctx, false, use) }

// callForConfig is call for what the proxy's readiness waits on. It keeps the obstacle up to date.
func (p *controlPlane) callForConfig(ctx context.Context, use callFunc) error {
	return p.run(ctx, true, use)
}

func (p *controlPlane) run(ctx context.Context, explain bool, use callFunc) (err error) {
	conn := p.spare.Swap(nil)
	if conn == nil {
		if conn, err = p.dial(); err != nil {
			return err
		}
	}
	defer func() { _ = conn.Close() }()
	callCtx := ctx
	if p.config.TLSAddr != "" {
		id := p.identity.Load()
		if callCtx, err = p.withToken(ctx, id == nil || !id.valid()); err != nil {
			return err
		}
	}
	callCtx, endCall := context.WithCancel(callCtx)
	watchCtx, endWatch := context.WithCancel(ctx)
	hung := make(chan error, 1)
	go func() {
		defer endCall()
		hung <- p.watch(watchCtx, conn, explain)
	}()
	err = use(callCtx, conn)
	endWatch()
	if left := <-hung; err != nil && left != nil {
		return left
	}
	return err
}

func (p *controlPlane) dial() (*grpc.ClientConn, error) {
	transport := insecure.NewCredentials()
	if p.config.TLSAddr != "" {
		config, err := p.tlsConfig()
		if err != nil {
			return nil, err
		}
		transport = credentials.NewTLS(config)
	}
	return grpc.NewClient("passthrough:///"+p.config.controlPlaneAddr(),
		grpc.WithTransportCredentials(transport), grpc.WithNoProxy(),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 30 * time.Second, Timeout: 10 * time.Second}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
}

// withToken reads the file anew, since Kubernetes replaces its tokens.
func (p *controlPlane) withToken(ctx context.Context, needed bool) (context.Context, error) {
	token, err := "", errors.New("there is no token; give --token-file")
	if p.config.TokenFile != "" {
		token, err = readToken(p.config.TokenFile)
	}
	if err == nil {
		return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token, "clusterid", p.clusterID), nil
	}
	if !needed {
		return ctx, nil
	}
	if id := p.identity.Load(); id != nil {
		err = fmt.Errorf("the certificate expired at %s, so a token is needed: %w", id.pair.Leaf.NotAfter.Format(time.RFC3339), err)
	}
	return nil, err
}

// trust adds the roots in PEM text, names them to the server, and reports whether there are any.
func trust(config *tls.Config, text []byte) (found bool) {
	roots, _ := pki.ParseCertificates(text) // without a hint, the server shows its usual certificate
	for _, root := range roots {
		config.NextProtos = append(config.NextProtos, roothint.Of(root))
	}
	return config.RootCAs.AppendCertsFromPEM(text)
}

func (p *controlPlane) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: p.config.ServerName, RootCAs: x509.NewCertPool()}
	trusts := false
	if p.config.RootFile != "" {
		text, err := os.ReadFile(p.config.RootFile)
		if err != nil {
			return nil, fmt.Errorf("reading the root certificate: %w", err)
		}
		if trusts = trust(config, text); !trusts {
			return nil, fmt.Errorf("%s holds no PEM certificate", p.config.RootFile)
		}
	} else if claims, err := p.config.joinClaims(); err == nil && claims.Root != nil {
		trusts = trust(config, claims.RootPEM())
	}
	if id := p.identity.Load(); id != nil {
		trusts = trust(config, id.Roots) || trusts
		if id.valid() {
			config.Certificates = []tls.Certificate{id.pair}
		}
	}
	if !trusts {
		return nil, errors.New("nothing says which root to trust; give --root-cert, or a join token with --token-file")
	}
	return config, nil
}

// attempts logs the failures of something that is tried until it works, and spaces them out.
type attempts struct {
	log      *slog.Logger
	problem  string // the message for a failure
	pauses   *retry.Backoff
	logged   string
	loggedAt time.Time
}

func newAttempts(log *slog.Logger, problem string) *attempts {
	return &attempts{log: log, problem: problem, pauses: retry.NewBackoff(firstPause, lastPause)}
}

// failed logs err, unless it has just been logged, and returns how long to wait.
func (a *attempts) failed(err error) time.Duration {
	if reason := status.Convert(err).Message(); reason != a.logged || time.Since(a.loggedAt) > lastPause {
		a.logged, a.loggedAt = reason, time.Now()
		a.log.Warn(a.problem, "reason", reason)
	}
	return a.pauses.Next()
}

func (a *attempts) reset() {
	a.logged = ""
	a.pauses.Reset()
}
