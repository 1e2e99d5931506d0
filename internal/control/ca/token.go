package ca

import (
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"time"

	"telltale/internal/protocol/jointoken"
	"telltale/internal/protocol/spiffe"
)

var errForeignToken = errors.New("the join token was not signed by this CA")

// NewToken returns a join token, with which its holder can get certificates for id until it expires.
func (r *Root) NewToken(id spiffe.Identity, expires time.Time) (string, error) {
	if err := id.Validate(); err != nil {
		return "", err
	}
	signed, err := jointoken.Claims{Identity: id, Expires: expires.UTC(), Root: r.anchor().Raw}.Unsigned()
	if err != nil {
		return "", err
	}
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
	return jointoken.Encoding.EncodeToString(mac.Sum(nil)), nil
}

func (r *Root) verifyToken(token string) (spiffe.Identity, error) {
	claims, err := jointoken.Read(token)
	if err != nil {
		return spiffe.Identity{}, err
	}
	dot := strings.LastIndexByte(token, '.')
	want, err := r.tokenMAC(token[:dot])
	if err != nil {
		return spiffe.Identity{}, err
	}
	if !hmac.Equal([]byte(token[dot+1:]), []byte(want)) {
		return spiffe.Identity{}, errForeignToken
	}
	if !time.Now().Before(claims.Expires) {
		return spiffe.Identity{},
			fmt.Errorf("the join token expired at %s; make another with telltale token create", claims.Expires.Format(time.RFC3339))
	}
	return claims.Identity, nil
}
