package ondemand

import (
	"crypto/sha256"
	"errors"
	"hash/maphash"
	"slices"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/encoding/protowire"

	"telltale/internal/base/wire"
	"telltale/internal/protocol/tablepatch"
)

// The fields of a route table and of a virtual host.
const hostsField, hostNameField, domainsField = 2, 1, 2

// routes is one version of a route table.
type routes struct {
	revision
	head  []byte // all but the virtual hosts
	hosts []*host
	traits
}

// host is a virtual host. The versions of a table share those that they have in common.
type host struct {
	name    string
	id      hostID
	domains domains
	rest    packed
	hostTraits
	rejected bool  // by Envoy, on loading it
	previous *host // an earlier version, which Envoy would have kept in place of a rejected one
}

// hostID is the hash of a virtual host's name, which is quicker to look up than the name.
type hostID uint64

func idOf(name string) hostID { return hostID(maphash.String(seed, name)) }

// split returns the fields of a message that have a number, and the others.
func split(message []byte, field protowire.Number) (those, others []byte) {
	for len(message) > 0 {
		number, _, size := protowire.ConsumeField(message)
		if size < 0 {
			return those, append(others, message...) // for Envoy to reject
		}
		if number == field {
			those = append(those, message[:size]...)
		} else {
			others = append(others, message[:size]...)
		}
		message = message[size:]
	}
	return those, others
}

func parseHost(body []byte, p *packer) *host {
	domains, rest := split(body, domainsField)
	name := string(wire.Value(body, hostNameField))
	return &host{name: name, id: idOf(name), domains: parseDomains(domains), rest: p.pack(rest), hostTraits: examineHost(body)}
}

func newRoutes(version string, head []byte, hosts []*host) *routes {
	r := &routes{revision{version: version}, head, hosts, examineTable(head)}
	if i := slices.IndexFunc(hosts, func(h *host) bool { return h.redirects }); i >= 0 {
		r.whole = "virtual host " + hosts[i].name + " can send a request to another host"
	}
	return r
}

func parseRoutes(r resource, p *packer) *routes {
	bodies := slices.Collect(wire.Values(r.body, hostsField))
	p.learn(len(bodies), func(i int) []byte { return bodies[i] })
	hosts := make([]*host, len(bodies))
	for i, body := range bodies {
		hosts[i] = parseHost(body, p)
	}
	_, head := split(r.body, hostsField)
	return newRoutes(r.version, head, hosts)
}

func patchRoutes(r resource, base *routes, p *packer) (*routes, error) {
	patch, err := tablepatch.Unmarshal(r.body)
	if err != nil {
		return nil, err
	}
	if base == nil || base.version != patch.Base {
		return nil, errors.New("the patch is for another version")
	}
	hosts, err := tablepatch.Apply(patch.Steps, base.hosts, func(body []byte) *host { return parseHost(body, p) })
	return newRoutes(r.version, slices.Clone(patch.Head), hosts), err
}

// remember gives each changed host its version in the table that is in effect.
func (r *routes) remember(inEffect *routes) {
	if inEffect == nil {
		return
	}
	inPlace := func(i int) bool { return i < min(len(r.hosts), len(inEffect.hosts)) && r.hosts[i] == inEffect.hosts[i] }
	byName := map[string]*host{}
	for i, old := range inEffect.hosts {
		if !inPlace(i) {
			byName[old.name] = old
		}
	}
	for i, h := range r.hosts {
		if inPlace(i) {
			continue
		}
		switch old := byName[h.name]; {
		case old == nil || old == h:
		case old.rest == h.rest && old.domains.fields == h.domains.fields:
			r.hosts[i] = old
		case old.rejected:
			h.previous = old.previous
		default:
			h.previous = &host{name: old.name, id: old.id, rest: old.rest}
		}
	}
}

// choice says which hosts of a table are to be loaded.
type choice struct {
	whole   bool
	loaded  map[hostID]bool
	called  names
	retry   bool // even the versions that Envoy has rejected
	refused func(cluster string) bool
}

// view is a table as Envoy gets it. Most edits leave it as it was, so the long list of domains is put together only to be sent.
type view struct {
	start         []byte  // the table's own fields, and the hosts that are loaded
	hosts, others []*host // those that are loaded, and those that are not
	sum           [sha256.Size]byte
	needs         needs
	asksForHosts  bool
	knowsRefusals bool // it was made when Envoy had already rejected a cluster that it names
}

func (r *routes) view(p *packer, c choice) view {
	v := view{needs: needsOf(r.head), asksForHosts: !r.cannotAsk, others: make([]*host, 0, len(r.hosts))}
	v.needs.add(r.needs)
	v.start = append(slices.Clone(r.head), skipFilters...)
	if v.asksForHosts {
		v.start = append(v.start, askForHosts...)
	}
	var others maphash.Hash
	others.SetSeed(seed)
	for _, h := range r.hosts {
		var version *host
		var rest []byte
		if c.whole || r.whole != "" || h.early || c.loaded[h.id] || c.called.match(h.domains) {
			version, rest = h.usable(p, c)
		}
		if version == nil {
			v.others = append(v.others, h)
			maphash.WriteComparable(&others, h.domains.sum)
			continue
		}
		v.hosts, v.start = append(v.hosts, version), wire.Append(v.start, hostsField, append([]byte(h.domains.fields), rest...))
		v.needs.add(needsOfHost(rest))
	}
	v.sum, v.knowsRefusals = sha256.Sum256(others.Sum(v.start)), slices.ContainsFunc(v.needs.clusters, c.refused)
	return v
}

func (v *view) marshal() []byte {
	size := 0
	for _, h := range v.others {
		size += len(h.domains.fields)
	}
	if size == 0 {
		return v.start
	}
	size += len(notLoaded)
	b := slices.Grow(wire.AppendLength(slices.Clip(v.start), hostsField, size), size)
	for _, h := range v.others {
		b = append(b, h.domains.fields...)
	}
	return append(b, notLoaded...)
}

// usable returns the version of a host to load, which is nil if there is none, and its fields.
// As the control plane does for whole config, it keeps a host from moving to a cluster that Envoy has rejected.
func (h *host) usable(p *packer, c choice) (*host, []byte) {
	lacksCluster := func(rest []byte) bool { return slices.ContainsFunc(needsOf(rest).clusters, c.refused) }
	rest, rejected := p.unpack(h.rest), h.rejected && !c.retry
	if h.previous != nil && !h.previous.rejected && (rejected || lacksCluster(rest)) {
		if earlier := p.unpack(h.previous.rest); rejected || !lacksCluster(earlier) {
			return h.previous, earlier
		}
	}
	if rejected {
		return nil, nil
	}
	return h, rest
}

// notLoaded is the virtual host that gets the domains of all that are not loaded.
var notLoaded = marshal(&routev3.VirtualHost{Name: "not_loaded", Routes: []*routev3.Route{refuseUpgrades}})
