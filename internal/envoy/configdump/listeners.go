package configdump

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

type listener struct {
	Address    address
	Additional []struct{ Address address } `json:"additional_addresses"`
	Chains     []chain                     `json:"filter_chains"`
	Default    *chain                      `json:"default_filter_chain"`
}

type chain struct {
	Match struct {
		Port        int      `json:"destination_port"`
		ServerNames []string `json:"server_names"`
		Transport   string   `json:"transport_protocol"`
		Protocols   []string `json:"application_protocols"`
		Ranges      []struct {
			Prefix string `json:"address_prefix"`
			Length int    `json:"prefix_len"`
		} `json:"prefix_ranges"`
	} `json:"filter_chain_match"`
	Filters []struct {
		Config item[typed] `json:"typed_config"`
	}
}

// Listeners lists the listeners in use and those still warming, with a row for each filter chain.
func (d *Dump) Listeners(f Filter) (*Table, error) {
	type entry struct {
		Listener item[listener]
		note     string
	}
	var dump struct {
		Static  []entry `json:"static_listeners"`
		Dynamic []struct {
			Active  *entry `json:"active_state"`
			Warming *entry `json:"warming_state"`
		} `json:"dynamic_listeners"`
	}
	err := section(d, "ListenersConfigDump", &dump)
	all := dump.Static
	for _, l := range dump.Dynamic {
		if l.Active != nil {
			all = append(all, *l.Active)
		}
		if l.Warming != nil {
			all = append(all, entry{l.Warming.Listener, " (warming)"})
		}
	}
	slices.SortStableFunc(all, func(x, y entry) int {
		a, b := x.Listener.value.Address, y.Listener.value.Address
		return cmp.Or(cmp.Compare(a.Socket.Port, b.Socket.Port), cmp.Compare(a.host(), b.host()))
	})
	table := newTable("ADDRESSES", "PORT", "MATCH", "DESTINATION")
	if f.Brief {
		table = newTable("ADDRESSES", "PORT", "TYPE")
	}
	for _, e := range all {
		l := e.Listener.value
		hosts, port := l.hosts(), l.Address.Socket.Port
		if f.Address != "" && !slices.Contains(hosts, f.Address) || !f.picksPort(port) || !picks(f.Type, l.kind()) {
			continue
		}
		where := []string{strings.Join(hosts, ","), strconv.Itoa(port)}
		rows := [][]string{append(where, l.kind()+e.note)}
		if !f.Brief {
			rows = nil
			for _, c := range l.chains() {
				rows = append(rows, slices.Concat(where, []string{c.match(), c.destination() + e.note}))
			}
		}
		table.add(e.Listener.raw, rows...)
	}
	return table, err
}

func (l listener) hosts() []string {
	hosts := []string{l.Address.host()}
	for _, more := range l.Additional {
		hosts = append(hosts, more.Address.host())
	}
	return hosts
}

func (l listener) chains() []chain {
	if l.Default == nil {
		return l.Chains
	}
	return append(slices.Clip(l.Chains), *l.Default)
}

// kind does not count the chain that only passes unknown traffic through.
func (l listener) kind() string {
	var http, tcp, passthrough bool
	for _, c := range l.chains() {
		switch to := c.destination(); {
		case strings.HasPrefix(to, "Route: ") || strings.HasPrefix(to, "Inline Route"):
			http = true
		case to == "PassthroughCluster" || to == "Cluster: BlackHoleCluster":
			passthrough = true
		case to != nonProxy:
			tcp = true
		}
	}
	switch {
	case http && tcp:
		return "HTTP+TCP"
	case http:
		return "HTTP"
	case tcp || passthrough:
		return "TCP"
	}
	return "UNKNOWN"
}

func (c chain) match() string {
	var parts []string
	add := func(label string, values ...string) {
		if text := strings.Join(values, ","); text != "" {
			parts = append(parts, label+": "+text)
		}
	}
	m := c.Match
	add("SNI", m.ServerNames...)
	add("Trans", m.Transport)
	add("App", m.Protocols...)
	port := ""
	if m.Port != 0 {
		port = ":" + strconv.Itoa(m.Port)
	}
	var addresses []string
	for _, r := range m.Ranges {
		addresses = append(addresses, fmt.Sprintf("%s/%d%s", r.Prefix, r.Length, port))
	}
	if addresses == nil && port != "" {
		addresses = []string{"*" + port}
	}
	add("Addr", addresses...)
	return cmp.Or(strings.Join(parts, "; "), "ALL")
}

const nonProxy = "Non-HTTP/Non-TCP"

func (c chain) destination() string {
	for _, filter := range c.Filters {
		var config item[struct {
			RDS struct {
				Name string `json:"route_config_name"`
			}
			Inline   *routeTable `json:"route_config"`
			Cluster  string
			Weighted struct{ Clusters []struct{ Name string } } `json:"weighted_clusters"`
		}]
		kind := filter.Config.value.name()
		if kind != "HttpConnectionManager" && kind != "TcpProxy" || config.UnmarshalJSON(filter.Config.raw) != nil {
			continue
		}
		switch v := config.value; {
		case v.Inline != nil:
			return "Inline Route: " + v.Inline.summary()
		case kind == "HttpConnectionManager":
			return "Route: " + v.RDS.Name
		case v.Cluster == "PassthroughCluster":
			return v.Cluster
		default:
			names := []string{v.Cluster}
			for _, weighted := range v.Weighted.Clusters {
				names = append(names, weighted.Name)
			}
			return "Cluster: " + strings.Trim(strings.Join(names, ","), ",")
		}
	}
	return nonProxy
}
