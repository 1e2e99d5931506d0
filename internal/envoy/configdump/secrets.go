package configdump

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"slices"
	"strconv"
	"time"
)

type dataSource struct {
	Bytes []byte `json:"inline_bytes"`
	Text  string `json:"inline_string"`
}

type secret struct {
	Name   string
	Secret struct {
		Certificate *struct {
			Chain dataSource `json:"certificate_chain"`
		} `json:"tls_certificate"`
		Validation *struct {
			CA dataSource `json:"trusted_ca"`
		} `json:"validation_context"`
	}
}

// Secrets lists the certificates, and whether each is valid at the time given.
func (d *Dump) Secrets(now time.Time) (*Table, error) {
	var dump struct {
		Static  []item[secret] `json:"static_secrets"`
		Active  []item[secret] `json:"dynamic_active_secrets"`
		Warming []item[secret] `json:"dynamic_warming_secrets"`
	}
	err := section(d, "SecretsConfigDump", &dump)
	table := newTable("RESOURCE NAME", "TYPE", "STATUS", "VALID CERT", "SERIAL NUMBER", "NOT AFTER", "NOT BEFORE")
	add := func(secrets []item[secret], status string) {
		slices.SortStableFunc(secrets, func(a, b item[secret]) int { return cmp.Compare(a.value.Name, b.value.Name) })
		for _, s := range secrets {
			kind, source := "", dataSource{}
			if c := s.value.Secret.Certificate; c != nil {
				kind, source = "Cert Chain", c.Chain
			} else if v := s.value.Secret.Validation; v != nil {
				kind, source = "CA", v.CA
			}
			table.add(s.raw, append([]string{s.value.Name, kind, status}, source.validity(now)...))
		}
	}
	add(slices.Concat(dump.Static, dump.Active), "ACTIVE")
	add(dump.Warming, "WARMING")
	return table, err
}

// validity describes the first certificate.
func (s dataSource) validity(now time.Time) []string {
	if block, _ := pem.Decode(append(s.Bytes, s.Text...)); block != nil {
		if c, err := x509.ParseCertificate(block.Bytes); err == nil {
			valid := !now.Before(c.NotBefore) && !now.After(c.NotAfter)
			return []string{
				strconv.FormatBool(valid), c.SerialNumber.Text(16), c.NotAfter.UTC().Format(time.RFC3339),
				c.NotBefore.UTC().Format(time.RFC3339),
			}
		}
	}
	return []string{"false", "", "", ""}
}
