// Package keyset says whether Envoy's JWT filter takes a set of keys.
//
// Envoy skips the keys that it cannot use, and rejects the whole listener if none is left. Its rules are
// not the RFCs', so a JOSE library would give other answers. A test compares this package with a real Envoy.
package keyset

import (
	"cmp"
	"crypto"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/structpb"
)

// Key is one that Envoy verifies tokens with.
type Key struct {
	ID        string // empty if it is tried for every token
	Algorithm string // empty if it is tried for every algorithm of its type
	// Public is an *rsa.PublicKey, an *ecdsa.PublicKey, an ed25519.PublicKey, or a shared secret as []byte.
	Public crypto.PublicKey
}

// Check returns nil if Envoy takes the text.
func Check(text string) error {
	_, err := Parse(text)
	return err
}

// Parse returns the usable keys in a JSON Web Key Set, or in an object with a certificate for each key id.
func Parse(text string) ([]Key, error) {
	document, err := parseJSON(text)
	if err != nil {
		return nil, errors.New("it is not a JSON object")
	}
	if _, isSet := document["keys"]; !isSet {
		return parseCertificates(document)
	}
	var keys []Key
	var first error
	for i, value := range document["keys"].GetListValue().GetValues() {
		k := jwk(value.GetStructValue().GetFields())
		if public, err := k.public(); err == nil {
			keys = append(keys, Key{k.text("kid"), k.text("alg"), public})
		} else if first == nil {
			first = fmt.Errorf("it has no usable key: in keys[%d], %w", i, err)
		}
	}
	if keys == nil {
		return nil, cmp.Or(first, errors.New(`"keys" is not a list with a key in it`))
	}
	return keys, nil
}

var errNoKeys = errors.New(`it has no "keys", and is not a PEM certificate for each key id either`)

// parseCertificates reads the form {"ID": "PEM"}, in which every entry must be good.
func parseCertificates(document map[string]*structpb.Value) (keys []Key, err error) {
	if len(document) == 0 {
		return nil, errNoKeys
	}
	for _, id := range slices.Sorted(maps.Keys(document)) {
		text := document[id].GetStringValue()
		if id == "" || !strings.Contains(text, "-----BEGIN CERTIFICATE-----") {
			return nil, errNoKeys
		}
		public, err := certifiedKey(text)
		if err != nil {
			return nil, fmt.Errorf("in the certificate %q, %w", id, err)
		}
		keys = append(keys, Key{ID: id, Public: public})
	}
	return keys, nil
}

func certifiedKey(text string) (*rsa.PublicKey, error) {
	block, _ := pem.Decode([]byte(text))
	exact := strings.HasPrefix(text, "-----BEGIN CERTIFICATE-----\n") && strings.HasSuffix(text, "\n-----END CERTIFICATE-----\n")
	if block == nil || !exact {
		return nil, errors.New(`the text is not just PEM, with a single \n at the end of every line`)
	}
	certificate, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return nil, err
	}
	public, ok := certificate.PublicKey.(*rsa.PublicKey)
	if !ok {
		return nil, errors.New("the key is not RSA, which is all that Envoy takes in this form")
	}
	return public, checkModulus(public.N)
}
