package debugapi

import (
	"context"
	"net/http"
	"net/url"
	"strings"
)

// ReplicasPath lists the ids of a server's replicas, itself among them; it is empty for a server that knows of none.
// Under ReplicasPath/ID are that replica's routes.
const ReplicasPath = "/debug/replicas"

// WithReplicas returns a client of every replica that the servers know of, each reached through one that knows it.
func (c Client) WithReplicas(ctx context.Context) (Client, error) {
	known, err := askAll[[]string](ctx, c, http.MethodGet, ReplicasPath, answerTime)
	all, seen := Client{Token: c.Token}, map[string]bool{}
	for i, ids := range known {
		if len(ids) == 0 {
			all.Servers = append(all.Servers, c.Servers[i])
		}
		for _, id := range ids {
			if !seen[id] {
				seen[id], all.Servers = true, append(all.Servers, strings.TrimSuffix(c.Servers[i], "/")+ReplicasPath+"/"+url.PathEscape(id))
			}
		}
	}
	return all, err
}

// shown is what a server is called: a replica's id, or else its address.
func shown(server string) string {
	if _, id, ok := strings.Cut(server, ReplicasPath+"/"); ok {
		return id
	}
	return server
}
