package debugapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"telltale/internal/control/health"
	"telltale/internal/control/incluster/replica"
)

// A replica that takes longer than this to name its proxies counts as not answering.
const peerTimeout = 3 * time.Second

// Replicas are reached directly, whatever proxy the environment names.
var betweenReplicas = &http.Transport{DialContext: (&net.Dialer{Timeout: peerTimeout}).DialContext, DisableKeepAlives: true}

// Replicas lets one replica ask the others, and lets a command that has reached one, as through kubectl port-forward, ask them all.
type Replicas struct {
	Group *replica.Group // nil for a server that is not one of a group
	Token func() string
}

// rosterAnswer is the JSON of rosterPath.
type rosterAnswer struct {
	Replica string   `json:"replica"`
	Proxies []string `json:"proxies"`
	Stuck   string   `json:"stuck,omitempty"` // why the replica does no work
}

func (s Routes) serveRoster(w http.ResponseWriter, _ *http.Request) {
	answer := rosterAnswer{Proxies: s.Health.Roster.Present()}
	if s.Replicas.Group != nil {
		answer.Replica = s.Replicas.Group.ID
	}
	if err := s.Health.Stuck(); err != nil {
		answer.Stuck = err.Error()
	}
	WriteJSON(w, answer)
}

// Peers asks each other replica for its proxies. It leaves out those that are known to have stopped.
func (g Replicas) Peers(ctx context.Context) ([]health.Peer, error) {
	if g.Group == nil {
		return nil, nil
	}
	others, known := g.Group.Others()
	if !known {
		return nil, errors.New("this replica has not yet found the others")
	}
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	peers := make([]health.Peer, len(others))
	var asking sync.WaitGroup
	for i, other := range others {
		asking.Go(func() {
			peers[i].ID = other.ID
			peers[i].Proxies, peers[i].Err = g.proxiesOf(ctx, other)
		})
	}
	asking.Wait()
	return slices.DeleteFunc(peers, func(p health.Peer) bool { return errors.Is(p.Err, errStopped) }), nil
}

// errStopped means that a replica's process has ended. One that was killed keeps its Lease for a while.
var errStopped = errors.New("it has stopped")

func (g Replicas) proxiesOf(ctx context.Context, other replica.Replica) ([]string, error) {
	if other.Address == "" && other.Silent {
		return nil, errStopped
	} else if other.Address == "" {
		return nil, errors.New("it has no --http-addr")
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+other.Address+rosterPath, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+g.Token())
	response, err := betweenReplicas.RoundTrip(request)
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return nil, errStopped
	case err != nil && ctx.Err() != nil:
		return nil, fmt.Errorf("nothing came from %s in %s", other.Address, peerTimeout)
	case err != nil:
		return nil, err
	}
	defer response.Body.Close() //nolint:errcheck // only read
	var answer rosterAnswer
	switch {
	case response.StatusCode != http.StatusOK && other.Silent: // another program has been given its address
		return nil, errStopped
	case response.StatusCode != http.StatusOK:
		return nil, fmt.Errorf("it said %s, as an older version does", response.Status)
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return nil, err
	}
	if answer.Replica != other.ID {
		return nil, errStopped
	}
	if answer.Stuck != "" {
		return nil, errors.New(answer.Stuck)
	}
	return answer.Proxies, nil
}

func (g Replicas) serveList(w http.ResponseWriter, r *http.Request) {
	ids := []string{}
	if g.Group != nil {
		ids = append(ids, g.Group.ID)
	}
	peers, _ := g.Peers(r.Context()) // the status of this replica reports what is missing from the list
	for _, peer := range peers {
		if peer.Err == nil {
			ids = append(ids, peer.ID)
		}
	}
	slices.Sort(ids)
	WriteJSON(w, ids)
}

// relay serves a route of the replica that the path names. own has the routes of this one.
func (g Replicas) relay(own http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		id, route := r.PathValue("id"), r.PathValue("route")
		var others []replica.Replica
		if g.Group != nil && !strings.Contains(route, "/") {
			r = r.Clone(r.Context())
			r.URL.Path, r.URL.RawPath = "/debug/"+route, ""
			if id == g.Group.ID {
				own.ServeHTTP(w, r)
				return
			}
			others, _ = g.Group.Others()
		}
		i := slices.IndexFunc(others, func(other replica.Replica) bool { return other.ID == id })
		if i < 0 {
			http.Error(w, "no such replica is running", http.StatusNotFound)
			return
		}
		(&httputil.ReverseProxy{
			Transport: betweenReplicas,
			Rewrite: func(p *httputil.ProxyRequest) {
				p.Out.URL.Scheme, p.Out.URL.Host, p.Out.Host = "http", others[i].Address, ""
				p.Out.Header.Set("Authorization", "Bearer "+g.Token())
			},
			ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
				http.Error(w, fmt.Sprintf("replica %s cannot be reached: %v", id, err), http.StatusBadGateway)
			},
		}).ServeHTTP(w, r)
	}
}
