// Package configdump turns an Envoy's admin pages into the tables of proxy-config.
//
// It reads plain JSON and only the fields that it shows, so a dump from any
// build or version of Envoy will do. Nothing that it returns holds a secret.
package configdump

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"telltale/internal/envoy/redact"
)

// Dump is /config_dump or /clusters?format=json.
type Dump struct {
	// JSON is the whole page.
	JSON json.RawMessage

	sections map[string]json.RawMessage // by the name of the message, such as ClustersConfigDump
	statuses []json.RawMessage          // of /clusters
}

// Table is one view of a dump.
type Table struct {
	Header []string
	Rows   [][]string
	// Items are the resources behind the rows, as Envoy printed them.
	Items []json.RawMessage
}

// Filter picks rows. A zero field picks all.
type Filter struct {
	Address   string // listeners, endpoints
	Port      int    // listeners, clusters, endpoints
	Type      string // listeners: HTTP, TCP or HTTP+TCP
	Name      string // routes
	FQDN      string // clusters: any part of it
	Direction string // clusters
	Subset    string // clusters: any part of it
	Cluster   string // endpoints
	Status    string // endpoints
	Brief     bool   // one row a listener or route table
}

// Parse reads a page.
func Parse(page []byte) (*Dump, error) {
	page, err := redact.JSON(page)
	if err != nil {
		return nil, fmt.Errorf("not JSON: %w", err)
	}
	var top struct {
		Configs  []json.RawMessage
		Statuses []json.RawMessage `json:"cluster_statuses"`
	}
	if json.Unmarshal(page, &top) != nil || top.Configs == nil && top.Statuses == nil {
		return nil, errors.New("not the JSON of Envoy's /config_dump or /clusters")
	}
	d := &Dump{JSON: page, sections: map[string]json.RawMessage{}, statuses: top.Statuses}
	for _, section := range top.Configs {
		var t typed
		if err := json.Unmarshal(section, &t); err != nil {
			return nil, fmt.Errorf("a section of the dump: %w", err)
		}
		d.sections[t.name()] = section
	}
	return d, nil
}

type typed struct {
	Type string `json:"@type"`
}

func (t typed) name() string { return t.Type[strings.LastIndex(t.Type, ".")+1:] }

// section decodes one section of the dump. A missing one is no error, because Envoy omits those that are empty.
func section[T any](d *Dump, name string, into *T) error {
	if len(d.sections) == 0 {
		return errors.New("this needs Envoy's /config_dump")
	}
	if raw := d.sections[name]; raw != nil {
		if err := json.Unmarshal(raw, into); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// item is a resource both decoded and as it was printed.
type item[T any] struct {
	value T
	raw   json.RawMessage
}

func (i *item[T]) UnmarshalJSON(raw []byte) error {
	i.raw = append(json.RawMessage(nil), raw...)
	return json.Unmarshal(raw, &i.value)
}

func newTable(header ...string) *Table { return &Table{Header: header, Items: []json.RawMessage{}} }

func (t *Table) add(raw json.RawMessage, rows ...[]string) {
	t.Items, t.Rows = append(t.Items, raw), append(t.Rows, rows...)
}

type address struct {
	Socket struct {
		Address string
		Port    int `json:"port_value"`
	} `json:"socket_address"`
	Pipe     struct{ Path string }
	Internal struct {
		Listener string `json:"server_listener_name"`
	} `json:"envoy_internal_address"`
}

func (a address) host() string {
	switch {
	case a.Pipe.Path != "":
		return "unix://" + a.Pipe.Path
	case a.Internal.Listener != "":
		return "envoy://" + a.Internal.Listener
	}
	return a.Socket.Address
}

// metadata names the Istio object behind a cluster or a route.
type metadata struct {
	Filter struct {
		Istio struct{ Config string }
	} `json:"filter_metadata"`
}

// object turns /apis/networking.istio.io/v1/namespaces/shop/virtual-service/reviews into reviews.shop.
func (m metadata) object() string {
	parts := strings.Split(m.Filter.Istio.Config, "/")
	if n := len(parts); n >= 4 && parts[n-4] == "namespaces" {
		return parts[n-1] + "." + parts[n-3]
	}
	return ""
}

func abridge(words []string, shown int) string {
	if len(words) <= shown {
		return strings.Join(words, ", ")
	}
	return fmt.Sprintf("%s + %d more...", strings.Join(words[:shown], ", "), len(words)-shown)
}
