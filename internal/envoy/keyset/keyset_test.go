package keyset

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"math/big"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"telltale/test/testbed"
)

var encode = base64.RawURLEncoding.EncodeToString

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func text[T any](value T) string { return string(must(json.Marshal(value))) }

// An object's values are JSON text.
type object map[string]string

func (k object) with(member, value string) object {
	k = maps.Clone(k)
	if k[member] = value; value == "" {
		delete(k, member)
	}
	return k
}

func (k object) String() string {
	var members []string
	for _, name := range slices.Sorted(maps.Keys(k)) {
		members = append(members, text(name)+":"+k[name])
	}
	return "{" + strings.Join(members, ",") + "}"
}

func setOf(keys ...string) string { return `{"keys":[` + strings.Join(keys, ",") + `]}` }

func ecKey(curve elliptic.Curve, alg string) object {
	point := must(must(ecdsa.GenerateKey(curve, rand.Reader)).PublicKey.Bytes())[1:]
	x, y := point[:len(point)/2], point[len(point)/2:]
	return object{"kty": `"EC"`, "alg": text(alg), "crv": text(curve.Params().Name), "x": text(encode(x)), "y": text(encode(y))}
}

// modulus returns an odd number of that many bits. Envoy cannot tell it from the product of two primes.
func modulus(bits int) *big.Int {
	n := new(big.Int).Lsh(big.NewInt(1), uint(bits))
	return n.Sub(n, big.NewInt(3))
}

func rsaKey(bits int) object {
	return object{"kty": `"RSA"`, "alg": `"RS256"`, "n": text(encode(modulus(bits).Bytes())), "e": `"AQAB"`}
}

var (
	edKey  = object{"kty": `"OKP"`, "alg": `"EdDSA"`, "crv": `"Ed25519"`, "x": `"11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo"`}
	octKey = object{"kty": `"oct"`, "alg": `"HS256"`, "k": `"c2VjcmV0LXNlY3JldC1zZWNyZXQ"`}
)

// keyForms has each type of key with each member missing, mistyped or changed.
func keyForms() (forms []string) {
	names := map[string]string{
		"kty": "RSA EC OKP oct rsa OCT AKP",
		"alg": "RS256 RS512 PS256 RS1 RSA-OAEP RS PS R ES256 ES384 ES512 ES256K ES ECDH-ES EdDSA Ed25519 HS256 HS384 HS512 HS1 A128KW none rs256",
		"crv": "P-256 P-384 P-521 secp256k1 Ed25519 Ed448 X25519 p-256",
		"use": "sig enc", "kid": "a", "x5c": "garbage", "d": "AQAB",
	}
	p256 := ecKey(elliptic.P256(), "ES256")
	for _, key := range []object{
		rsaKey(2048), p256, p256.with("alg", ""), p256.with("crv", ""), p256.with("alg", "").with("crv", ""),
		ecKey(elliptic.P384(), "ES384"), ecKey(elliptic.P384(), "").with("crv", ""), ecKey(elliptic.P521(), "ES512"), edKey, octKey,
	} {
		for _, member := range strings.Fields("kty alg crv use kid x5c d n e x y k") {
			values := []string{"", `""`, "null", "1", `["a"]`}
			for name := range strings.FieldsSeq(names[member]) {
				values = append(values, text(name))
			}
			if number := strings.Trim(key[member], `"`); number != "" && names[member] == "" {
				values = append(values, numberForms(number)...)
			}
			for _, value := range values {
				forms = append(forms, setOf(key.with(member, value).String()))
			}
		}
	}
	for _, bits := range []int{16, 256, 511, 512, 1024, 4096, 8192, 8193, 16384, 16385} {
		forms = append(forms, setOf(rsaKey(bits).String()))
	}
	for _, e := range []int64{0, 1, 2, 3, 5, 17, 65536, 65539, 1<<32 + 1} {
		forms = append(forms, setOf(rsaKey(2048).with("e", text(encode(big.NewInt(e).Bytes()))).String()))
	}
	return forms
}

// numberForms are ways to get base64 wrong, or right in another way.
func numberForms(number string) (forms []string) {
	raw := must(base64.RawURLEncoding.DecodeString(number))
	even := slices.Clone(raw)
	even[len(even)-1] ^= 1
	padded := base64.URLEncoding.EncodeToString(raw)
	for _, form := range []string{
		padded, padded + "=", number + "=", number + "====", base64.StdEncoding.EncodeToString(raw), "+/+/" + number[4:],
		strings.ReplaceAll(padded, "=", "."), number[:2] + "\n" + number[2:], " " + number + " ", padded + "\n", number[:2] + "=" + number[2:],
		number + "!", number + "A", number[:len(number)-1], number[:len(number)-1] + "D", "A", "=", " ",
		encode(even), encode(raw[1:]), encode(append([]byte{0}, raw...)),
	} {
		forms = append(forms, text(form))
	}
	return forms
}

// setForms has whole documents: their shape, their JSON, and the form {"ID": "CERTIFICATE"}.
func setForms() []string {
	good, bad, set := edKey.String(), edKey.with("alg", `"Ed25519"`).String(), setOf(edKey.String())
	forms := []string{
		good, "[" + good + "]", "{}", "null", " ", "<html>", `"text"`, `{"keys":null}`, `{"keys":{}}`, `{"keys":` + good + `}`, setOf(),
		setOf(good, bad), setOf(bad, good), setOf(bad, bad), setOf(good, good), setOf("1", good), setOf(good, "null"), setOf("{}", good),
		setOf(good, `{"kty":"AKP"}`), setOf(good, `{"kty":"EC","x":"AA","y":"AA"}`), setOf(good, rsaKey(256).String()), setOf("[" + good + "]"),
		strings.Replace(set, "keys", "Keys", 1), strings.Replace(set, "kty", "KTY", 1), strings.Replace(set, "kty", `\u006bty`, 1),
		"\n " + set + "\r\n", "\ufeff" + set, set + "x", set + set, set + ",", set[:len(set)-1], "// keys\n" + set, "/* keys */" + set,
		strings.ReplaceAll(set, `"`, "'"), strings.Replace(set, `"keys"`, "keys", 1), strings.Replace(set, `"OKP"`, "OKP", 1),
		setOf(good + ","), setOf("," + good), setOf(good + ",,"), setOf(good + good), setOf(good[:len(good)-1] + ",}"),
		setOf(`{"kty":"OKP",` + good[1:]),
	}
	for _, member := range []string{
		``, `"keys":[]`, `"a":1,"a":2`, `"a":1e999`, `"a":01`, `"a":+1`, `"a":1.`, `"a":.5`, `"a":-0.5E+3`, `"a":NaN`, `"a":True`,
		`"a":[true,null,{}]`,
		`"a":"\ud800"`, `"a":"\ud83d\ude00"`, `"a":"\'"`, `"a":"\q"`, `"a":"\u0000"`, "\"a\":\"\n\"", "\"a\":\"\t\"", `"a":"é"`,
		`'a':'"'`, `"a":"',]"`, `'a':'\''`,
		`"":1`, `"a":[,]`, `"a":{,}`, `"a":[1, ]`, `"a" 1`,
		`"a":` + strings.Repeat("[", 20) + strings.Repeat("]", 20), `"a":` + strings.Repeat("[", 200) + strings.Repeat("]", 200),
	} {
		forms = append(forms, set[:len(set)-1]+","+member+"}")
	}

	signer := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	block := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	certificate := func(public any) string {
		return block("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, signer)))
	}
	public := &rsa.PublicKey{N: modulus(2048), E: 65537}
	usual := certificate(public)
	for _, value := range []string{
		usual, strings.TrimSpace(usual), "\n" + usual, usual + "\n", usual + usual, strings.ReplaceAll(usual, "\n", "\r\n"),
		strings.ReplaceAll(usual, "\n", ""), usual[:100] + usual[200:], block("CERTIFICATE", []byte("garbage")), "", "text",
		block("PUBLIC KEY", must(x509.MarshalPKIXPublicKey(public))), certificate(signer.Public()),
		certificate(ed25519.PublicKey(make([]byte, 32))),
		certificate(&rsa.PublicKey{N: modulus(1024), E: 17}), certificate(&rsa.PublicKey{N: modulus(256), E: 65537}),
	} {
		forms = append(forms, object{"a": text(value)}.String(), object{"a": text(usual), "b": text(value)}.String())
	}
	for _, other := range []object{{"": text(usual)}, {"keys": text(usual)}, {"b": "1"}, {"keys": "[]"}, {"keys": "[" + good + "]"}} {
		forms = append(forms, other.String(), other.with("a", text(usual)).String())
	}
	return forms
}

const listener = `{"@type": "type.googleapis.com/envoy.config.listener.v3.Listener", "name": "%d", "bind_to_port": false,
"address": {"socket_address": {"address": "127.0.0.1", "port_value": %d}},
"filter_chains": [{"filters": [{"name": "http", "typed_config": {
  "@type": "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
  "stat_prefix": "http", "route_config": {}, "http_filters": [
    {"name": "jwt", "typed_config": {"@type": "type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication",
      "providers": {"p": {"local_jwks": {"inline_bytes": %s}}}}},
    {"name": "router", "typed_config": {"@type": "type.googleapis.com/envoy.extensions.filters.http.router.v3.Router"}}]}}]}]}`

// envoyRefusals gives one Envoy a listener for each form, and returns its objection to each, or "".
func envoyRefusals(t *testing.T, forms []string) map[int]string {
	listeners := make([]string, len(forms))
	for i, form := range forms {
		listeners[i] = fmt.Sprintf(listener, i, 1024+i, text([]byte(form)))
	}
	file, port := filepath.Join(t.TempDir(), "listeners.json"), testbed.FreePort(t)
	testbed.WriteFile(t, file, `{"resources": [`+strings.Join(listeners, ",")+`]}`)
	bootstrap := fmt.Sprintf(`{node: {id: a, cluster: a}, admin: {address: {socket_address: {address: 127.0.0.1, port_value: %d}}},
stats_config: {stats_matcher: {reject_all: true}}, dynamic_resources: {lds_config: {path_config_source: {path: %q}}}}`, port, file)
	envoy := testbed.Start(t, "envoy",
		exec.Command(testbed.EnvoyPath(t), "--config-yaml", bootstrap, "--disable-hot-restart", "--concurrency", "1", "-l", "critical"))
	var dump struct {
		Configs []struct {
			Name  string
			Error struct{ Details string } `json:"error_state"`
		}
	}
	admin := testbed.Admin{Addr: testbed.Loopback(port), Client: testbed.NewClient()}
	envoy.Eventually(admin.Ready)
	testbed.Must(t, admin.GetJSON("/config_dump?resource=dynamic_listeners", &dump))
	refusals := map[int]string{}
	for _, config := range dump.Configs {
		if i, err := strconv.Atoi(config.Name); err == nil {
			refusals[i] += config.Error.Details
		}
	}
	if len(refusals) != len(forms) {
		t.Fatalf("Envoy has judged %d of %d listeners", len(refusals), len(forms))
	}
	return refusals
}

func TestCheckAgreesWithEnvoy(t *testing.T) {
	forms := slices.Compact(slices.Sorted(slices.Values(append(keyForms(), setForms()...))))
	taken := 0
	for i, refusal := range envoyRefusals(t, forms) {
		if refusal == "" {
			taken++
		} else if !strings.Contains(refusal, "invalid local jwks") {
			t.Fatalf("Envoy objects to something else: %s", refusal)
		}
		if err := Check(forms[i]); (err == nil) != (refusal == "") {
			t.Errorf("%q\n\tCheck says: %v\n\tEnvoy says: %q", forms[i], err, refusal)
		}
	}
	t.Logf("Envoy takes %d of %d forms", taken, len(forms))
}
