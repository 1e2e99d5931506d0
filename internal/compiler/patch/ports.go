package patch

import (
	"fmt"
	"strings"

	"telltale/internal/base/memo"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

// portFacts has what a match can ask about a port that the name of a resource does not tell. For a gateway's route table it is
// the ports that the Gateways declare, and for an inbound cluster the services. It is written PORT=FACT ..., to be a memo key.
type portFacts string

func (f portFacts) of(port string) (facts []string) {
	for pair := range strings.FieldsSeq(string(f)) {
		if fact, ok := strings.CutPrefix(pair, port+"="); ok {
			facts = append(facts, fact)
		}
	}
	return facts
}

// factsFor is empty for a set that has no use for facts, so that it stays shared between workloads.
func factsFor(c *memo.Ctx, proxy *mesh.Proxy, set *compiled.Set) portFacts {
	var pairs strings.Builder
	switch resources := set.Resources(); {
	case len(resources) == 0:
	case resources[0].Type == compiled.Route && proxy.Type == mesh.Router:
		for _, listener := range mesh.Listeners(c, mesh.GatewayProxyOf(c, proxy)) {
			fmt.Fprintf(&pairs, "%d=%d ", listener.Port, listener.Declared.Number)
		}
	case resources[0].Type == compiled.Cluster && set.HasPrefix("inbound|"):
		for _, target := range mesh.Targets(c, proxy) {
			fmt.Fprintf(&pairs, "%d=%s ", target.TargetPort, target.Service.Host)
		}
	}
	return portFacts(pairs.String())
}
