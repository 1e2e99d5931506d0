package configdump

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

type routeTable struct {
	Name  string
	Hosts []struct {
		Name    string
		Domains []string
		Routes  []route
	} `json:"virtual_hosts"`
}

type route struct {
	Match struct {
		Prefix    *string
		Path      string
		Separated string                 `json:"path_separated_prefix"`
		Regex     struct{ Regex string } `json:"safe_regex"`
	}
	Route    struct{ Cluster string }
	Metadata metadata
}

func (r route) match() string {
	switch m := r.Match; {
	case m.Prefix != nil:
		return *m.Prefix + "*"
	case m.Separated != "":
		return "PathPrefix:" + m.Separated
	case m.Regex.Regex != "":
		return "regex " + m.Regex.Regex
	default:
		return m.Path
	}
}

// summary says where an inline table leads.
func (t routeTable) summary() string {
	var parts []string
	for _, h := range t.Hosts {
		for _, r := range h.Routes {
			if r.Route.Cluster == "" {
				parts = append(parts, r.match())
			} else {
				parts = append(parts, r.match()+" -> "+r.Route.Cluster)
			}
		}
	}
	return abridge(parts, 2)
}

// Routes lists the route tables, with a row for each route.
func (d *Dump) Routes(f Filter) (*Table, error) {
	type entry struct {
		Table item[routeTable] `json:"route_config"`
	}
	var dump struct {
		Static  []entry `json:"static_route_configs"`
		Dynamic []entry `json:"dynamic_route_configs"`
	}
	err := section(d, "RoutesConfigDump", &dump)
	all := slices.Concat(dump.Dynamic, dump.Static)
	slices.SortStableFunc(all, func(a, b entry) int { return compareNames(a.Table.value.Name, b.Table.value.Name) })
	table := newTable("NAME", "VHOST NAME", "DOMAINS", "MATCH", "VIRTUAL SERVICE")
	if f.Brief {
		table = newTable("NAME", "VIRTUAL HOSTS")
	}
	for _, e := range all {
		switch t := e.Table.value; {
		case f.Name != "" && f.Name != t.Name:
		case f.Brief:
			table.add(e.Table.raw, []string{t.Name, strconv.Itoa(len(t.Hosts))})
		default:
			table.add(e.Table.raw, t.rows()...)
		}
	}
	return table, err
}

func (t routeTable) rows() (rows [][]string) {
	for _, h := range t.Hosts {
		where := []string{t.Name, h.Name, abridge(shortest(h.Domains), 2)}
		if len(h.Routes) == 0 {
			rows = append(rows, append(where, "/*", "404"))
		}
		for _, r := range h.Routes {
			rows = append(rows, slices.Concat(where, []string{r.match(), r.Metadata.object()}))
		}
	}
	return rows
}

// shortest leaves out each domain that is a longer form of another: beside reviews, it drops reviews.shop and reviews:80.
func shortest(domains []string) []string {
	return slices.DeleteFunc(slices.Clone(domains), func(domain string) bool {
		return slices.ContainsFunc(domains, func(other string) bool {
			return other != "*" && (strings.HasPrefix(domain, other+".") || strings.HasPrefix(domain, other+":"))
		})
	})
}

// compareNames puts the tables that are named for a port first, by number.
func compareNames(a, b string) int {
	number := func(name string) int {
		if n, err := strconv.Atoi(name); err == nil {
			return n
		}
		return 1 << 16
	}
	return cmp.Or(cmp.Compare(number(a), number(b)), cmp.Compare(a, b))
}
