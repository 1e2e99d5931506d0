package ca

import (
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// A join token is this prefix, which is the format's version, then the claims, a dot, and a MAC of all before the dot.
const tokenPrefix = "telltale1."

var (
	tokenEncoding  = base64.RawURLEncoding.Strict()
	anyTokenPrefix = regexp.MustCompile(`^telltale(\d{1,9})\.`)
)

// ErrNotJoinToken is returned for text of another form, such as a Kubernetes token.
var ErrNotJoinToken = errors.New("the token is not a join token")

var errForeignToken = errors.New("the join token was not signed by this CA")

// Claims are what a join token says.
type Claims struct {
	Identity
	Expires time.Time `json:"expires"`
	// Root, as DER, lets the holder recognise the control plane with no other file.
	Root []byte `json:"root"`
}

// RootPEM returns Root as PEM.
func (c Claims) RootPEM() []byte { return encodeCertificate(c.Root) }

// NewToken returns a join token, with which its holder can get certificates for id until it expires.
func (r *Root) NewToken(id Identity, expires time.Time) (string, error) {
	if err := id.Validate(); err != nil {
		return "", err
	}
	claims, err := json.Marshal(Claims{id, expires.UTC(), r.anchor().Raw})
	if err != nil {
		return "", err
	}
	signed := tokenPrefix + tokenEncoding.EncodeToString(claims)
	mac, err := r.tokenMAC(signed)
	return signed + "." + mac, err
}

// The MAC key derives from the signing key, so replicas that share a CA share it, and there is no second secret to lose.
func (r *Root) tokenMAC(signed string) (string, error) {
	secret, err := x509.MarshalPKCS8PrivateKey(r.key)
	if err != nil {
		return "", err
	}
	key, err := hkdf.Key(sha256.New, secret, nil, "telltale join token", sha256.Size)
	if err != nil {
		return "", err
	}
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(signed))
	return tokenEncoding.EncodeToString(mac.Sum(nil)), nil
}

// ReadToken returns a join token's claims without checking them.
func ReadToken(token string) (Claims, error) {
	body, ok := strings.CutPrefix(token, tokenPrefix)
	if !ok {
		if later := anyTokenPrefix.FindStringSubmatch(token); later != nil {
			return Claims{}, fmt.Errorf("the join token has format version %s, and this telltale reads version 1", later[1])
		}
		return Claims{}, ErrNotJoinToken
	}
	encoded, _, whole := strings.Cut(body, ".")
	text, err := tokenEncoding.DecodeString(encoded)
	var claims Claims
	if !whole || err != nil || json.Unmarshal(text, &claims) != nil {
		return Claims{}, errors.New("the join token is cut short or garbled")
	}
	return claims, nil
}

func (r *Root) verifyToken(token string) (Identity, error) {
	claims, err := ReadToken(token)
	if err != nil {
		return Identity{}, err
	}
	dot := strings.LastIndexByte(token, '.')
	want, err := r.tokenMAC(token[:dot])
	if err != nil {
		return Identity{}, err
	}
	if !hmac.Equal([]byte(token[dot+1:]), []byte(want)) {
		return Identity{}, errForeignToken
	}
	if !time.Now().Before(claims.Expires) {
		return Identity{}, fmt.Errorf("the join token expired at %s; make another with telltale token create", claims.Expires.Format(time.RFC3339))
	}
	return claims.Identity, nil
}
