package debugapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"telltale/internal/control/health"
	"telltale/internal/source/kube"
)

// DefaultAddr is where serve listens for HTTP unless told otherwise.
const DefaultAddr = "127.0.0.1:15014"

const (
	// A server says how it stands within seconds even when it is stuck, so one that takes longer than this is hung.
	answerTime = 15 * time.Second
	// A dump or an admin page may be large.
	transferTime = 90 * time.Second
)

// ErrNoProxy means that a server has no such proxy connected.
var ErrNoProxy = errors.New("no such proxy is connected")

// Client asks the replicas of one control plane: its Servers, and every replica that they know of.
type Client struct {
	Servers []string // each HOST:PORT or a URL
	Token   string   // needed off loopback

	tunnel *http.Transport // leads to a replica's loopback address, whatever the server is called; see InCluster
	// These two are set by InCluster, for reading logs.
	cluster *kube.Client
	install Install
}

// replicas returns a client of every replica that answers, each reached through a server that knows it.
func (c Client) replicas(ctx context.Context) (Client, error) {
	known, err := askAll[[]string](ctx, c, http.MethodGet, ReplicasPath, answerTime)
	all, seen := Client{Token: c.Token, tunnel: c.tunnel}, map[string]bool{}
	for i, ids := range known {
		if len(ids) == 0 {
			all.Servers = append(all.Servers, c.Servers[i])
		}
		for _, id := range ids {
			if !seen[id] {
				seen[id] = true
				all.Servers = append(all.Servers, strings.TrimSuffix(c.Servers[i], "/")+ReplicasPath+"/"+url.PathEscape(id))
			}
		}
	}
	return all, err
}

// names returns what each server is called: a replica's id, or else its address.
func (c Client) names() []string {
	names := slices.Clone(c.Servers)
	for i, server := range names {
		if _, id, relayed := strings.Cut(server, ReplicasPath+"/"); relayed {
			names[i] = id
		}
	}
	return names
}

// vet adds to a server's status what keeps it from being the whole truth.
func (c Client) vet(status *health.Status) {
	add := func(severity health.Severity, message string) {
		status.Problems = append(status.Problems, health.Problem{Kind: health.KindReplica, Severity: severity, Message: message})
	}
	if status.Problems == nil {
		add(health.Error, "the control plane is older than this command, and does not list its problems; use its own telltale")
	}
	for _, id := range status.Peers {
		if !slices.Contains(c.names(), id) {
			add(health.Pending, fmt.Sprintf("replica %s has only just begun to answer, and was not asked", id))
		}
	}
}

// Status returns the status of all replicas as one.
func (c Client) Status(ctx context.Context) (health.Status, error) {
	all, err := c.replicas(ctx)
	if err != nil {
		return health.Status{}, err
	}
	statuses, err := askAll[health.Status](ctx, all, http.MethodGet, StatusPath, answerTime)
	for i := range statuses {
		all.vet(&statuses[i])
	}
	return health.Merge(all.names(), statuses), err
}

// Dump returns the objects of the first server, and the status of all replicas.
func (c Client) Dump(ctx context.Context) (Dump, error) {
	first := c
	first.Servers = c.Servers[:1]
	dumps, err := askAll[Dump](ctx, first, http.MethodGet, DumpPath, transferTime)
	if err != nil {
		return Dump{}, err
	}
	if version := dumps[0].Telltale.Version; version != DumpVersion {
		const mismatch = "the server's dump has format version %d, and this telltale writes version %d; use the server's own"
		return Dump{}, fmt.Errorf(mismatch, version, DumpVersion)
	}
	dumps[0].Telltale.Status, err = c.Status(ctx)
	return dumps[0], err
}

// AdminPage returns a page of a proxy's admin port, from whichever replica it is connected to.
func (c Client) AdminPage(ctx context.Context, name, namespace, page string) ([]byte, error) {
	all, err := c.replicas(ctx)
	if err != nil {
		return nil, err
	}
	path := ProxyPath + "?" + url.Values{"name": {name}, "namespace": {namespace}, "page": {page}}.Encode()
	var failures []error
	for _, server := range all.Servers {
		body, err := c.ask(ctx, server, http.MethodGet, path, transferTime)
		if err == nil {
			return body, nil
		}
		if !errors.Is(err, ErrNoProxy) {
			failures = append(failures, err)
		}
	}
	if failures == nil {
		return nil, fmt.Errorf("%s.%s: %w; telltale proxy-status lists those that are", name, namespace, ErrNoProxy)
	}
	return nil, errors.Join(failures...)
}

func askAll[T any](ctx context.Context, c Client, method, path string, limit time.Duration) ([]T, error) {
	answers := make([]T, len(c.Servers))
	group, ctx := errgroup.WithContext(ctx)
	for i, server := range c.Servers {
		group.Go(func() error {
			body, err := c.ask(ctx, server, method, path, limit)
			if err == nil && json.Unmarshal(body, &answers[i]) != nil {
				return fmt.Errorf("%s does not answer as telltale serve does", server)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return answers, nil
}

func (c Client) ask(ctx context.Context, server, method, path string, limit time.Duration) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	base := strings.TrimSuffix(server, "/")
	if !strings.Contains(base, "://") {
		base = "http://" + base
	}
	request, err := http.NewRequestWithContext(ctx, method, base+path, nil)
	if err != nil {
		return nil, fmt.Errorf("%q is not HOST:PORT or a URL", server)
	}
	if c.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}
	client, hint := http.DefaultClient, ", which should be serve's --http-addr (for a cluster, give --use-kube or --kubeconfig)"
	if c.tunnel != nil {
		client, hint, request.Host = &http.Client{Transport: c.tunnel}, "", "localhost"
	}
	response, err := client.Do(request)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return nil, fmt.Errorf("the control plane at %s did not answer in %s", server, limit.Round(time.Second))
	} else if err != nil {
		return nil, fmt.Errorf("cannot reach the control plane at %s%s: %w", server, hint, errors.Unwrap(err))
	}
	defer response.Body.Close() //nolint:errcheck // only read
	body, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return nil, fmt.Errorf("reading from %s: %w", server, err)
	case response.StatusCode == http.StatusOK:
		return body, nil
	case response.StatusCode == http.StatusNotFound && strings.TrimSpace(string(body)) == ErrNoProxy.Error():
		return nil, ErrNoProxy
	}
	return nil, fmt.Errorf("%s answered %s: %.500s", server, response.Status, strings.TrimSpace(string(body)))
}
