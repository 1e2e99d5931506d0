// Package jointoken is the format of the token with which an agent outside Kubernetes first proves its identity.
// Only the CA can sign or verify one.
package jointoken

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"telltale/internal/protocol/pki"
	"telltale/internal/protocol/spiffe"
)

// A join token is this prefix, which is the format's version, then the claims, a dot, and a MAC of all before the dot.
const tokenPrefix = "telltale1."

var anyTokenPrefix = regexp.MustCompile(`^telltale(\d{1,9})\.`)

// Encoding is that of the claims and of the MAC.
var Encoding = base64.RawURLEncoding.Strict()

// ErrNotJoinToken is returned for text of another form, such as a Kubernetes token.
var ErrNotJoinToken = errors.New("the token is not a join token")

// Claims are what a join token says.
type Claims struct {
	spiffe.Identity
	Expires time.Time `json:"expires"`
	// Root, as DER, lets the holder recognise the control plane with no other file.
	Root []byte `json:"root"`
}

// RootPEM returns Root as PEM.
func (c Claims) RootPEM() []byte { return pki.EncodeCertificate(c.Root) }

// Unsigned returns the part of a token that the MAC covers.
func (c Claims) Unsigned() (string, error) {
	claims, err := json.Marshal(c)
	return tokenPrefix + Encoding.EncodeToString(claims), err
}

// Read returns a join token's claims without checking them.
func Read(token string) (Claims, error) {
	body, ok := strings.CutPrefix(token, tokenPrefix)
	if !ok {
		if later := anyTokenPrefix.FindStringSubmatch(token); later != nil {
			return Claims{}, fmt.Errorf("the join token has format version %s, and this telltale reads version 1", later[1])
		}
		return Claims{}, ErrNotJoinToken
	}
	encoded, _, whole := strings.Cut(body, ".")
	text, err := Encoding.DecodeString(encoded)
	var claims Claims
	if !whole || err != nil || json.Unmarshal(text, &claims) != nil {
		return Claims{}, errors.New("the join token is cut short or garbled")
	}
	return claims, nil
}
