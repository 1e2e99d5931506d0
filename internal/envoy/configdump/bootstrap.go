package configdump

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Bootstrap says who the proxy is. Its one item is the whole bootstrap.
func (d *Dump) Bootstrap() (*Table, error) {
	var dump struct {
		Bootstrap item[struct {
			Node struct {
				ID       string
				Metadata struct {
					Istio json.RawMessage `json:"ISTIO_VERSION"`
				}
				Build struct {
					Version struct {
						Major int `json:"major_number"`
						Minor int `json:"minor_number"`
						Patch int
					}
				} `json:"user_agent_build_version"`
			}
		}]
	}
	if err := section(d, "BootstrapConfigDump", &dump); err != nil {
		return nil, err
	}
	if dump.Bootstrap.raw == nil {
		return nil, errors.New("the dump has no bootstrap")
	}
	node := dump.Bootstrap.value.Node
	envoy := node.Build.Version
	table := newTable("NODE", "ISTIO VERSION", "ENVOY VERSION")
	table.add(dump.Bootstrap.raw, []string{
		node.ID, cmp.Or(strings.Trim(string(node.Metadata.Istio), `"`), "-"),
		fmt.Sprintf("%d.%d.%d", envoy.Major, envoy.Minor, envoy.Patch),
	})
	return table, nil
}

// Extensions lists the filter configs that came over ECDS.
func (d *Dump) Extensions() (*Table, error) {
	var dump struct {
		Filters []struct {
			Filter item[struct {
				Name   string
				Config typed `json:"typed_config"`
			}] `json:"ecds_filter"`
		} `json:"ecds_filters"`
	}
	err := section(d, "EcdsConfigDump", &dump)
	table := newTable("ECDS NAME", "TYPE")
	for _, f := range dump.Filters {
		table.add(f.Filter.raw, []string{f.Filter.value.Name, strings.TrimPrefix(f.Filter.value.Config.Type, "type.googleapis.com/")})
	}
	slices.SortStableFunc(table.Rows, slices.Compare)
	return table, err
}
