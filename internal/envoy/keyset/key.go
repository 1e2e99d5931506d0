package keyset

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	"encoding/base64"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/structpb"
)

// jwk is one JSON Web Key.
type jwk map[string]*structpb.Value

// text is empty for a member that is missing or no string.
func (k jwk) text(member string) string { return k[member].GetStringValue() }

// bytes decodes a member from base64url. As in Envoy, white space is skipped and the padding is optional.
func (k jwk) bytes(member string) ([]byte, error) {
	text := strings.ReplaceAll(strings.Join(strings.Fields(k.text(member)), ""), ".", "=")
	encoding := base64.RawURLEncoding
	if strings.HasSuffix(text, "=") {
		encoding = base64.URLEncoding
	}
	decoded, err := encoding.DecodeString(text)
	if err != nil || len(decoded) == 0 {
		return nil, fmt.Errorf("%s is missing or not base64url", member)
	}
	return decoded, nil
}

// numbers decodes the two members that make up a key.
func (k jwk) numbers(first, second string) (a, b *big.Int, err error) {
	aBytes, aErr := k.bytes(first)
	bBytes, bErr := k.bytes(second)
	return new(big.Int).SetBytes(aBytes), new(big.Int).SetBytes(bBytes), cmp.Or(aErr, bErr)
}

func (k jwk) public() (crypto.PublicKey, error) {
	switch kty := k.text("kty"); kty {
	case "RSA":
		return k.rsa()
	case "EC":
		return k.ecdsa()
	case "OKP":
		return k.ed25519()
	case "oct":
		return k.secret()
	default:
		return nil, fmt.Errorf("kty is %q, and Envoy takes RSA, EC, OKP and oct", kty)
	}
}

func (k jwk) rsa() (*rsa.PublicKey, error) {
	if alg := k.text("alg"); alg != "" && !strings.HasPrefix(alg, "RS") && !strings.HasPrefix(alg, "PS") {
		return nil, fmt.Errorf("alg is %q, and for an RSA key Envoy takes those that start with RS or PS", alg)
	}
	n, e, err := k.numbers("n", "e")
	if err != nil {
		return nil, err
	}
	if e.Cmp(big.NewInt(3)) != 0 && e.Cmp(big.NewInt(65537)) != 0 {
		return nil, errors.New("e is neither 3 nor 65537")
	}
	return &rsa.PublicKey{N: n, E: int(e.Int64())}, checkModulus(n)
}

func checkModulus(n *big.Int) error {
	if bits := n.BitLen(); bits < 512 || bits > 16384 || n.Bit(0) == 0 {
		return errors.New("the RSA modulus is not an odd number of 512 to 16384 bits")
	}
	return nil
}

var (
	curves     = map[string]elliptic.Curve{"P-256": elliptic.P256(), "P-384": elliptic.P384(), "P-521": elliptic.P521()}
	curveOfAlg = map[string]string{"ES256": "P-256", "ES384": "P-384", "ES512": "P-521"}
)

func (k jwk) curve() (elliptic.Curve, error) {
	alg, crv := k.text("alg"), k.text("crv")
	_, crvIsString := k["crv"].GetKind().(*structpb.Value_StringValue)
	curve := curves[cmp.Or(crv, curveOfAlg[alg], "P-256")]
	switch {
	case k["crv"] != nil && !crvIsString:
		return nil, errors.New("crv is not a string")
	case alg != "" && curveOfAlg[alg] == "":
		return nil, fmt.Errorf("alg is %q, and for an EC key Envoy takes ES256, ES384 and ES512", alg)
	case curve == nil:
		return nil, fmt.Errorf("crv is %q, and for an EC key Envoy takes P-256, P-384 and P-521", crv)
	case alg != "" && crv != "" && curveOfAlg[alg] != crv:
		return nil, fmt.Errorf("alg %s does not go with crv %s", alg, crv)
	}
	return curve, nil
}

func (k jwk) ecdsa() (*ecdsa.PublicKey, error) {
	curve, err := k.curve()
	if err != nil {
		return nil, err
	}
	x, y, err := k.numbers("x", "y")
	if err != nil {
		return nil, err
	}
	if bits := curve.Params().BitSize; x.BitLen() <= bits && y.BitLen() <= bits {
		const uncompressed = 4
		fixed := func(n *big.Int) []byte { return n.FillBytes(make([]byte, (bits+7)/8)) }
		if public, err := ecdsa.ParseUncompressedPublicKey(curve, slices.Concat([]byte{uncompressed}, fixed(x), fixed(y))); err == nil {
			return public, nil
		}
	}
	return nil, fmt.Errorf("x and y are not a point on %s", curve.Params().Name)
}

func (k jwk) ed25519() (ed25519.PublicKey, error) {
	if alg := k.text("alg"); alg != "" && alg != "EdDSA" {
		return nil, fmt.Errorf("alg is %q, and for an OKP key Envoy takes only EdDSA", alg)
	}
	if crv := k.text("crv"); crv != "Ed25519" {
		return nil, fmt.Errorf("crv is %q, and for an OKP key Envoy takes only Ed25519", crv)
	}
	x, err := k.bytes("x")
	if err == nil && len(x) != ed25519.PublicKeySize {
		return nil, fmt.Errorf("x has %d bytes, not %d", len(x), ed25519.PublicKeySize)
	}
	return x, err
}

func (k jwk) secret() ([]byte, error) {
	if alg := k.text("alg"); !slices.Contains([]string{"", "HS256", "HS384", "HS512"}, alg) {
		return nil, fmt.Errorf("alg is %q, and for an oct key Envoy takes HS256, HS384 and HS512", alg)
	}
	return k.bytes("k")
}
