package debugapi

import (
	"cmp"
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
)

// DefaultAddr is where serve listens for HTTP unless told otherwise.
const DefaultAddr = "127.0.0.1:15014"

// Beyond what a route itself may take.
const answerTime = 90 * time.Second

// ErrNoProxy means that a server has no such proxy connected.
var ErrNoProxy = errors.New("no such proxy is connected")

// Client asks the replicas of one control plane.
type Client struct {
	Servers []string // each HOST:PORT or a URL
	Token   string   // needed off loopback
}

// Status returns the proxies of all servers, and the holds and unreadable input of the first that has any.
func (c Client) Status(ctx context.Context) (Status, error) {
	statuses, err := askAll[Status](ctx, c, http.MethodGet, StatusPath, answerTime)
	if err != nil {
		return Status{}, err
	}
	all := statuses[0]
	all.Proxies = []Proxy{}
	for i, status := range statuses {
		all.Ready = all.Ready && status.Ready
		if len(status.Unreachable) > len(all.Unreachable) {
			all.Unreachable = status.Unreachable
		}
		if all.Unsaved = cmp.Or(all.Unsaved, status.Unsaved); len(all.Unreadable) == 0 {
			all.Unreadable = status.Unreadable
		}
		if e := status.CAExpiry; e != nil && (all.CAExpiry == nil || e.Time.Before(all.CAExpiry.Time)) {
			all.CAExpiry = e
		}
		// Only a replica with a proxy that would refuse an object holds it.
		for _, hold := range status.Holds {
			if !slices.ContainsFunc(all.Holds, func(h Hold) bool { return h.Object == hold.Object && h.Reason == hold.Reason }) {
				all.Holds = append(all.Holds, hold)
			}
		}
		for _, proxy := range status.Proxies {
			proxy.Server = shown(c.Servers[i])
			all.Proxies = append(all.Proxies, proxy)
		}
	}
	return all, nil
}

// Wait returns once each server has its current objects in effect on all of its proxies, or will not.
func (c Client) Wait(ctx context.Context, timeout time.Duration) ([]Outcome, error) {
	outcomes, err := askAll[Outcome](ctx, c, http.MethodPost, WaitPath+"?timeout="+url.QueryEscape(timeout.String()), timeout+answerTime)
	for i := range outcomes {
		outcomes[i].Server = shown(c.Servers[i])
	}
	return outcomes, err
}

// Dump returns the objects of the first server, and the state of all.
func (c Client) Dump(ctx context.Context) (Dump, error) {
	dumps, err := askAll[Dump](ctx, Client{c.Servers[:1], c.Token}, http.MethodGet, DumpPath, answerTime)
	if err != nil {
		return Dump{}, err
	}
	if version := dumps[0].Telltale.Version; version != DumpVersion {
		return Dump{}, fmt.Errorf("the server's dump has format version %d, and this telltale writes version %d; use the server's own", version, DumpVersion)
	}
	dumps[0].Telltale.Status, err = c.Status(ctx)
	return dumps[0], err
}

// AdminPage returns a page of a proxy's admin port, from whichever server it is connected to.
func (c Client) AdminPage(ctx context.Context, name, namespace, page string) ([]byte, error) {
	path := ProxyPath + "?" + url.Values{"name": {name}, "namespace": {namespace}, "page": {page}}.Encode()
	var failures []error
	for _, server := range c.Servers {
		body, err := c.ask(ctx, server, http.MethodGet, path, answerTime)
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
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the control plane at %s, which should be serve's --http-addr: %w", server, errors.Unwrap(err))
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
