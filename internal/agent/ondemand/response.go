package ondemand

import (
	"errors"

	"google.golang.org/protobuf/encoding/protowire"

	"telltale/internal/base/wire"
)

// response is a DeltaDiscoveryResponse. Its bodies point into the bytes that it was read from, since whole config is large.
type response struct {
	url, version, nonce string
	resources           []resource
	removed             []string
}

type resource struct {
	name, version string
	url           string // of the body, if it is not the response's
	body          []byte // nil for a name that stands for nothing
}

// The fields of a response, of a resource in it, and of the Any in that.
const (
	systemVersionField, resourcesField, typeField, nonceField, removedField = 1, 2, 4, 5, 6
	versionField, bodyField, nameField, aliasField                          = 1, 2, 3, 4
	anyTypeField, anyValueField                                             = 1, 2
)

func parseResponse(marshalled []byte) (*response, error) {
	r := &response{url: string(wire.Value(marshalled, typeField))}
	wellFormed := wire.Walk(marshalled, func(field protowire.Number, value []byte) bool {
		switch field {
		case systemVersionField:
			r.version = string(value)
		case nonceField:
			r.nonce = string(value)
		case removedField:
			r.removed = append(r.removed, string(value))
		case resourcesField:
			packed := wire.Value(value, bodyField)
			one := resource{
				name: string(wire.Value(value, nameField)), version: string(wire.Value(value, versionField)),
				body: wire.Value(packed, anyValueField),
			}
			if url := wire.Value(packed, anyTypeField); string(url) != r.url {
				one.url = string(url)
			}
			r.resources = append(r.resources, one)
		}
		return true
	})
	if !wellFormed {
		return nil, errors.New("the control plane sent a malformed response")
	}
	return r, nil
}

func (r *response) marshal() []byte {
	b := wire.Append(wire.Append(wire.Append(nil, systemVersionField, r.version), typeField, r.url), nonceField, r.nonce)
	for _, name := range r.removed {
		b = wire.Append(b, removedField, name)
	}
	for _, one := range r.resources {
		entry := wire.Append(wire.Append(nil, nameField, one.name), versionField, one.version)
		if one.body == nil {
			entry = wire.Append(entry, aliasField, one.name)
		} else {
			packed := wire.AppendLength(wire.Append(nil, anyTypeField, r.url), anyValueField, len(one.body))
			entry = append(wire.AppendLength(entry, bodyField, len(packed)+len(one.body)), packed...)
		}
		// The body may be large. It ends all the messages that it is in, and so is copied only here.
		b = append(append(wire.AppendLength(b, resourcesField, len(entry)+len(one.body)), entry...), one.body...)
	}
	return b
}

func (r *response) names() (names []string) {
	for _, one := range r.resources {
		names = append(names, one.name)
	}
	return names
}
