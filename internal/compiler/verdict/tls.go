package verdict

import (
	"regexp"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"telltale/internal/base/finding"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
)

var tlsRules = []*Rule{
	rule("tls-certificate", finding.EnvoyInvalidTLS,
		"A server with no certificate, a client with several, inline and SDS ones mixed, or inline data that is not PEM",
		"No TLS certificates found|Multiple TLS certificates|may not be mixed|Failed to load|pkcs12", on(serverCertificates),
		on(clientCertificates), on(keyPair), whenLoaded(inlinePEM)),
	rule("ticket-key", finding.EnvoyInvalidTLS, "A session ticket key that is not 80 bytes long", "session ticket key length",
		on(ticketKeys)),
	rule("tls-trust", finding.EnvoyInvalidTLS, "Checking names, expiry or revocation with no trusted CA",
		"without trusted CA|Failed to load", on(trust)),
	rule("tls-parameters", finding.EnvoyInvalidTLS,
		"A cipher suite, curve or signature algorithm that BoringSSL lacks; only TLS 1.3 suites",
		"Failed to initialize", whenLoaded(tlsParameters)),
}

func serverCertificates(w *walk, t *tlsv3.DownstreamTlsContext) {
	common := t.GetCommonTlsContext()
	if common.GetCustomHandshaker() == nil && common.GetCustomTlsCertificateSelector() == nil {
		w.exactlyOne(
			option{"common_tls_context.tls_certificate_sds_secret_configs", len(common.GetTlsCertificateSdsSecretConfigs()) > 0},
			option{"common_tls_context.tls_certificates", len(common.GetTlsCertificates()) > 0})
	}
}

func clientCertificates(w *walk, t *tlsv3.UpstreamTlsContext) {
	common := t.GetCommonTlsContext()
	certificates := len(common.GetTlsCertificates()) + len(common.GetTlsCertificateSdsSecretConfigs())
	if certificates > 1 && common.GetCustomTlsCertificateSelector() == nil {
		w.reject("common_tls_context", "a client takes one certificate").fix("keep one; MERGE appends to lists")
	}
}

func keyPair(w *walk, c *tlsv3.TlsCertificate) {
	if c.GetPkcs12() != nil || c.GetPrivateKeyProvider() != nil {
		return
	}
	chain, key := option{"certificate_chain", c.GetCertificateChain() != nil}, option{"private_key", c.GetPrivateKey() != nil}
	w.needs(chain, key)
	w.needs(key, chain)
}

// whenLoaded runs a check that Envoy makes only once it has every secret of the context.
func whenLoaded(run func(*walk, *tlsv3.CommonTlsContext)) check {
	return on(func(w *walk, c *tlsv3.CommonTlsContext) {
		start := len(w.faults)
		run(w, c)
		awaitsCA := c.GetValidationContextSdsSecretConfig() != nil || c.GetCombinedValidationContext() != nil
		if len(c.GetTlsCertificateSdsSecretConfigs()) > 0 || awaitsCA {
			w.markUnsure(start, "; Envoy will find out only when the secrets arrive, and refuse those")
		}
	})
}

func inlinePEM(w *walk, c *tlsv3.CommonTlsContext) {
	w.pem("validation_context.trusted_ca", c.GetValidationContext().GetTrustedCa())
	for i, pair := range c.GetTlsCertificates() {
		path := compiled.Index("tls_certificates", i)
		w.pem(path+".certificate_chain", pair.GetCertificateChain())
		w.pem(path+".private_key", pair.GetPrivateKey())
	}
}

func (w *walk) pem(path string, d *corev3.DataSource) {
	if text, ok := inline(d); ok && text != "" && !strings.Contains(text, "-----BEGIN ") {
		w.reject(path, "%s is not in PEM form", path).fix("give the PEM text, from its -----BEGIN line on")
	}
}

func trust(w *walk, v *tlsv3.CertificateValidationContext) {
	text, isInline := inline(v.GetTrustedCa())
	ca := option{"trusted_ca", v.GetTrustedCa() != nil && (!isInline || text != "") || v.GetCustomValidatorConfig() != nil}
	w.needs(option{"match_typed_subject_alt_names", len(v.GetMatchTypedSubjectAltNames()) > 0}, ca)
	w.needs(option{"match_subject_alt_names", len(v.GetMatchSubjectAltNames()) > 0}, ca)
	w.needs(option{"allow_expired_certificate", v.GetAllowExpiredCertificate()}, ca)
	w.needs(option{"crl", v.GetCrl() != nil}, ca)
}

var (
	cipherWords = strings.Fields(`ALL DEFAULT HIGH FIPS STRENGTH kRSA aRSA RSA kECDHE kEECDH ECDHE EECDH ECDH aECDSA ECDSA kPSK aPSK PSK
		3DES AES AES128 AES256 AESGCM CHACHA20 SHA SHA1 SHA256 SHA384 SSLv3 TLSv1 TLSv1.2`)
	tls13Suite = regexp.MustCompile(`^TLS_(AES|CHACHA20)_\w+$`)
	curves     = strings.Fields(`X25519 x25519 P-224 P-256 P-384 P-521 secp224r1 prime256v1 secp384r1 secp521r1
		X25519MLKEM768 X25519Kyber768Draft00 MLKEM1024`)
)

func tlsParameters(w *walk, c *tlsv3.CommonTlsContext) {
	p := c.GetTlsParams()
	isSeparator := func(r rune) bool { return strings.ContainsRune(":[]|+!@, ", r) }
	for i, entry := range p.GetCipherSuites() {
		for name := range strings.FieldsFuncSeq(entry, isSeparator) {
			name = strings.TrimPrefix(name, "-")
			known := slices.Contains(cipherWords, name) || slices.Contains(ciphers, name) || strings.HasPrefix(name, "TLS_")
			if !known {
				mayBeInIstioBuild := w.proxy.build != mesh.Upstream && strings.Contains(name, "-")
				w.reject(compiled.Index("tls_params.cipher_suites", i), "BoringSSL has no cipher suite %q", name).
					fix("use a TLS 1.2 suite such as ECDHE-RSA-AES128-GCM-SHA256").unsure = mayBeInIstioBuild
			}
		}
	}
	older := func(suite string) bool { return !tls13Suite.MatchString(suite) }
	if suites := p.GetCipherSuites(); len(suites) > 0 && !slices.ContainsFunc(suites, older) {
		w.rejectUpstream("tls_params.cipher_suites", "cipher_suites has only suites of TLS 1.3, which BoringSSL does not let one choose").
			fix("remove cipher_suites, and set tls_minimum_protocol_version: TLSv1_3")
	}
	for i, entry := range p.GetEcdhCurves() {
		for name := range strings.SplitSeq(entry, ":") {
			if !slices.Contains(curves, name) && (entry != "" || len(p.GetEcdhCurves()) > 1) {
				w.rejectUpstream(compiled.Index("tls_params.ecdh_curves", i), "BoringSSL has no curve %q", name).
					fix("use X25519, P-256 or P-384")
			}
		}
	}
	for i, name := range p.GetSignatureAlgorithms() {
		if name != "" && !strings.ContainsAny(name, "_+") && !strings.HasPrefix(name, "ed") && !strings.HasPrefix(name, "ml") {
			w.reject(compiled.Index("tls_params.signature_algorithms", i), "BoringSSL has no signature algorithm %q", name).
				fix("use a name such as ecdsa_secp256r1_sha256")
		}
	}
}

var ciphers = strings.Fields(`
	ECDHE-ECDSA-AES128-GCM-SHA256 ECDHE-RSA-AES128-GCM-SHA256 ECDHE-ECDSA-AES256-GCM-SHA384 ECDHE-RSA-AES256-GCM-SHA384
	ECDHE-ECDSA-CHACHA20-POLY1305 ECDHE-RSA-CHACHA20-POLY1305 ECDHE-PSK-CHACHA20-POLY1305 ECDHE-ECDSA-AES128-SHA ECDHE-RSA-AES128-SHA
	ECDHE-PSK-AES128-CBC-SHA ECDHE-ECDSA-AES256-SHA ECDHE-RSA-AES256-SHA ECDHE-PSK-AES256-CBC-SHA ECDHE-RSA-AES128-SHA256
	ECDHE-ECDSA-AES128-SHA256 AES128-GCM-SHA256 AES256-GCM-SHA384 AES128-SHA AES256-SHA PSK-AES128-CBC-SHA PSK-AES256-CBC-SHA
	DES-CBC3-SHA`)

func ticketKeys(w *walk, t *tlsv3.TlsSessionTicketKeys) {
	const size = 80
	for i, source := range t.GetKeys() {
		if key, ok := inline(source); ok && len(key) != size {
			w.reject(compiled.Index("keys", i), "a session ticket key must have %d bytes, and this has %d", size, len(key))
		}
	}
}
