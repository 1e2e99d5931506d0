package configdump

import (
	"cmp"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"
)

type cluster struct {
	Name     string
	Type     string
	Custom   struct{ Name string } `json:"cluster_type"`
	Metadata metadata
}

type clusterName struct {
	fqdn, subset, direction string
	port                    int
}

// splitClusterName reads direction|port|subset|host and direction_.port_.subset_.host. Any other name is all host.
func splitClusterName(name string) clusterName {
	for _, separator := range []string{"|", "_."} {
		if parts := strings.SplitN(name, separator, 4); len(parts) == 4 {
			if port, err := strconv.Atoi(parts[1]); err == nil {
				return clusterName{fqdn: parts[3], subset: parts[2], direction: parts[0], port: port}
			}
		}
	}
	return clusterName{fqdn: name}
}

// Clusters lists the clusters in use, and those still warming.
func (d *Dump) Clusters(f Filter) (*Table, error) {
	type entry struct {
		Cluster item[cluster]
		name    clusterName
		warming bool
	}
	var dump struct {
		Static  []entry `json:"static_clusters"`
		Active  []entry `json:"dynamic_active_clusters"`
		Warming []entry `json:"dynamic_warming_clusters"`
	}
	err := section(d, "ClustersConfigDump", &dump)
	all := slices.Concat(dump.Static, dump.Active, dump.Warming)
	for i := range all {
		all[i].name, all[i].warming = splitClusterName(all[i].Cluster.value.Name), i >= len(all)-len(dump.Warming)
	}
	slices.SortStableFunc(all, func(x, y entry) int {
		a, b := x.name, y.name
		return cmp.Or(cmp.Compare(a.fqdn, b.fqdn), cmp.Compare(a.subset, b.subset), cmp.Compare(a.port, b.port),
			cmp.Compare(a.direction, b.direction))
	})
	table := newTable("SERVICE FQDN", "PORT", "SUBSET", "DIRECTION", "TYPE", "DESTINATION RULE")
	for _, e := range all {
		c, n := e.Cluster.value, e.name
		nameFits := strings.Contains(n.fqdn, f.FQDN) && strings.Contains(n.subset, f.Subset)
		if !nameFits || !picks(f.Direction, n.direction) || !f.picksPort(n.port) {
			continue
		}
		port, kind := "-", cmp.Or(c.Custom.Name, c.Type, "STATIC")
		if n.direction != "" {
			port = strconv.Itoa(n.port)
		}
		if e.warming {
			kind += " (warming)"
		}
		table.add(e.Cluster.raw, []string{n.fqdn, port, cmp.Or(n.subset, "-"), cmp.Or(n.direction, "-"), kind, c.Metadata.object()})
	}
	return table, err
}

func (f Filter) picksPort(port int) bool { return f.Port == 0 || f.Port == port }

// picks reports whether a value passes one field of a Filter.
func picks(wanted, value string) bool { return wanted == "" || strings.EqualFold(wanted, value) }

type host struct {
	address         address
	status, outlier string
}

// Endpoints lists each cluster's hosts. Only /clusters tells the outlier check.
func (d *Dump) Endpoints(f Filter) (*Table, error) {
	table := newTable("ENDPOINT", "STATUS", "OUTLIER CHECK", "CLUSTER")
	add := func(raw []byte, cluster string, hosts []host) {
		var rows [][]string
		for _, h := range hosts {
			at, status := h.address, cmp.Or(h.status, "UNKNOWN")
			if !picks(f.Address, at.host()) || !picks(f.Status, status) || !f.picksPort(at.Socket.Port) {
				continue
			}
			endpoint := at.host()
			if at.Socket.Address != "" {
				endpoint = net.JoinHostPort(endpoint, strconv.Itoa(at.Socket.Port))
			}
			rows = append(rows, []string{endpoint, status, h.outlier, cluster})
		}
		if rows != nil && picks(f.Cluster, cluster) {
			table.add(raw, rows...)
		}
	}
	each := d.eachAssignment
	if d.statuses != nil {
		each = d.eachStatus
	}
	err := each(add)
	slices.SortStableFunc(table.Rows, func(a, b []string) int { return cmp.Or(cmp.Compare(a[0], b[0]), cmp.Compare(a[3], b[3])) })
	return table, err
}

func (d *Dump) eachStatus(visit func(raw []byte, cluster string, hosts []host)) error {
	for _, raw := range d.statuses {
		var status item[struct {
			Name  string
			Hosts []struct {
				Address address
				Health  struct {
					EDS     string `json:"eds_health_status"`
					Ejected bool   `json:"failed_outlier_check"`
				} `json:"health_status"`
			} `json:"host_statuses"`
		}]
		if err := status.UnmarshalJSON(raw); err != nil {
			return err
		}
		var hosts []host
		for _, h := range status.value.Hosts {
			outlier := "OK"
			if h.Health.Ejected {
				outlier = "FAILED"
			}
			hosts = append(hosts, host{h.Address, h.Health.EDS, outlier})
		}
		visit(raw, status.value.Name, hosts)
	}
	return nil
}

// ErrNoEndpoints is the error of Endpoints for a dump that was saved without them.
var ErrNoEndpoints = errors.New("the dump has no endpoints; save /config_dump?include_eds or /clusters?format=json")

func (d *Dump) eachAssignment(visit func(raw []byte, cluster string, hosts []host)) error {
	if d.sections["EndpointsConfigDump"] == nil {
		return ErrNoEndpoints
	}
	type entry struct {
		Config item[struct {
			Cluster    string `json:"cluster_name"`
			Localities []struct {
				Hosts []struct {
					Endpoint struct{ Address address }
					Health   string `json:"health_status"`
				} `json:"lb_endpoints"`
			} `json:"endpoints"`
		}] `json:"endpoint_config"`
	}
	var dump struct {
		Static  []entry `json:"static_endpoint_configs"`
		Dynamic []entry `json:"dynamic_endpoint_configs"`
	}
	err := section(d, "EndpointsConfigDump", &dump)
	for _, e := range slices.Concat(dump.Static, dump.Dynamic) {
		var hosts []host
		for _, locality := range e.Config.value.Localities {
			for _, h := range locality.Hosts {
				hosts = append(hosts, host{h.Endpoint.Address, h.Health, "-"})
			}
		}
		visit(e.Config.raw, e.Config.value.Cluster, hosts)
	}
	return err
}
