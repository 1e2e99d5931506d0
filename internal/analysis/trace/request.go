package trace

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// Outside is the caller that is no workload of the mesh.
const Outside = "outside"

// TokenPlace, in a header or in the URL, is where the token with the request's claims goes.
const TokenPlace = "{token}"

// Request is a request as a user writes it.
type Request struct {
	// From is a workload as NAME.NAMESPACE, or Outside. From a gateway, the request is one that arrives there.
	From   string `json:"from"`
	Method string `json:"method,omitempty"`
	// URL has the scheme http, https, h2c, grpc, tls or tcp.
	URL string `json:"url"`
	// Headers are written as "name: value".
	Headers []string `json:"headers,omitempty"`
	// Claims are a JSON object: the payload of a well-signed token, sent as a bearer token unless TokenPlace is used.
	Claims string `json:"claims,omitempty"`
	// Address is the IP to connect to, in place of what the host resolves to.
	Address string `json:"address,omitempty"`
	// SourceIP is the address of a caller outside the mesh.
	SourceIP string `json:"sourceIP,omitempty"`
	// ClientCert is the subject alternative name of a certificate that the caller presents in TLS of its own.
	ClientCert string `json:"clientCert,omitempty"`
}

// Qualified adds a namespace to the name of a caller that is written without one.
func Qualified(caller, namespace string) string {
	if caller == "" || caller == Outside || strings.Contains(caller, ".") {
		return caller
	}
	return caller + "." + namespace
}

// target is a Request that has been checked.
type target struct {
	title           string
	host            string
	port            uint16
	address, source netip.Addr   // invalid unless given
	tls             *clientHello // the caller's own
	message         *message     // nil unless it is HTTP
}

var schemes = map[string]struct {
	port             uint16
	tls, http, http2 bool
}{
	"http": {80, false, true, false}, "https": {443, true, true, false},
	"h2c": {80, false, true, true}, "grpc": {80, false, true, true},
	"tls": {443, true, false, false}, "tcp": {},
}

// Validate says what is wrong with the way in which the request is written.
func (r Request) Validate() error {
	_, err := r.parse()
	return err
}

func (r Request) parse() (target, error) {
	written := r.URL
	if !strings.Contains(written, "://") {
		written = "http://" + written
	}
	// The path is kept as written, since how a proxy reads it is part of the question.
	written, _, _ = strings.Cut(written, "#")
	name, rest, _ := strings.Cut(written, "://")
	authority, path := rest, "/"
	if i := strings.IndexAny(rest, "/?"); i >= 0 {
		authority, path = rest[:i], "/"+strings.TrimPrefix(rest[i:], "/")
	}
	name = strings.ToLower(name)
	scheme, known := schemes[name]
	if !known {
		return target{}, fmt.Errorf("URL %q: the scheme must be http, https, h2c, grpc, tls or tcp", r.URL)
	}
	u, err := url.Parse("//" + authority)
	if err != nil || u.Hostname() == "" || u.User != nil || strings.ContainsFunc(path, func(c rune) bool { return c <= ' ' || c == 0x7f }) {
		return target{}, fmt.Errorf("URL %q is not of the form SCHEME://HOST[:PORT][/PATH]", r.URL)
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), strconv.Itoa(int(scheme.port))), 10, 16)
	if err != nil || port == 0 {
		return target{}, fmt.Errorf("URL %q needs a port from 1 to 65535", r.URL)
	}
	t := target{title: name + "://" + authority, host: strings.ToLower(u.Hostname()), port: uint16(port)}
	if err := errors.Join(parseIP(&t.address, "address", r.Address), parseIP(&t.source, "source IP", r.SourceIP)); err != nil {
		return t, err
	}
	if scheme.tls {
		t.tls = &clientHello{identity: r.ClientCert, own: true}
		if _, err := netip.ParseAddr(t.host); err != nil {
			t.tls.serverName = strings.TrimSuffix(t.host, ".")
		}
		if scheme.http {
			t.tls.protocols = []string{"h2", "http/1.1"}
		}
	} else if r.ClientCert != "" {
		return t, errors.New("a client certificate needs an https or tls URL")
	}
	if !scheme.http {
		if r.Method != "" || len(r.Headers) > 0 || r.Claims != "" || path != "/" {
			return t, fmt.Errorf("a %s URL takes no method, path, headers or claims", name)
		}
		return t, nil
	}
	t.message = &message{http2: scheme.http2,
		headers: map[string]string{":method": "GET", ":authority": authority, ":path": path, ":scheme": "http"}}
	if name == "grpc" {
		t.message.headers[":method"], t.message.headers["content-type"] = "POST", "application/grpc"
	}
	err = r.fill(t.message.headers)
	t.title = t.message.headers[":method"] + " " + t.title + path
	return t, err
}

func parseIP(into *netip.Addr, what, written string) (err error) {
	if written == "" {
		return nil
	}
	if *into, err = netip.ParseAddr(written); err != nil {
		return fmt.Errorf("%s %q is not an IP address", what, written)
	}
	return nil
}

func (r Request) fill(headers map[string]string) error {
	if r.Method != "" && !httpguts.ValidHeaderFieldName(r.Method) {
		return fmt.Errorf("%q is not an HTTP method", r.Method)
	}
	headers[":method"] = cmp.Or(strings.ToUpper(r.Method), headers[":method"])
	given := map[string]string{}
	for _, header := range r.Headers {
		name, value, ok := strings.Cut(header, ":")
		if !ok || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return fmt.Errorf("header %q is not of the form 'name: value'", header)
		}
		if name, value = strings.ToLower(name), strings.TrimSpace(value); name == "host" {
			given[":authority"] = value
		} else {
			addHeader(given, name, value)
		}
	}
	maps.Copy(headers, given)
	if r.Claims == "" {
		return nil
	}
	var claims map[string]json.RawMessage
	if err := json.Unmarshal([]byte(r.Claims), &claims); err != nil || claims == nil {
		return fmt.Errorf(`claims must be a JSON object, such as {"iss": "https://login.example", "sub": "alice"}, not %q`, r.Claims)
	}
	token, placed := "e30."+base64.RawURLEncoding.EncodeToString([]byte(r.Claims))+"."+assumedSignature, false
	for name, value := range headers {
		if strings.Contains(value, TokenPlace) {
			headers[name], placed = strings.ReplaceAll(value, TokenPlace, token), true
		}
	}
	if _, taken := headers["authorization"]; taken && !placed {
		return fmt.Errorf("the claims would replace the Authorization header; write %s where their token goes", TokenPlace)
	} else if !placed {
		headers["authorization"] = "Bearer " + token
	}
	return nil
}

// message is an HTTP request on its way. Branches of a walk share one, so it is copied to be changed.
type message struct {
	headers map[string]string // by lower-case name, with the pseudo-headers; the values of a repeated one are a line each
	http2   bool
}

func (m *message) get(name string) string { return joinedValues(m.headers[name]) }

func joinedValues(lines string) string { return strings.ReplaceAll(lines, "\n", ",") }

// edited returns a copy with a change.
func (m *message) edited(change func(headers map[string]string)) *message {
	next := &message{maps.Clone(m.headers), m.http2}
	change(next.headers)
	return next
}

// split returns the path and the query, which keeps its question mark.
func split(path string) (bare, query string) {
	if i := strings.IndexByte(path, '?'); i >= 0 {
		return path[:i], path[i:]
	}
	return path, ""
}

// parameter returns the first value of a query parameter, undecoded.
func parameter(path, name string) (string, bool) {
	_, query, _ := strings.Cut(path, "?")
	for pair := range strings.SplitSeq(query, "&") {
		if key, value, _ := strings.Cut(pair, "="); key == name {
			return value, true
		}
	}
	return "", false
}

func addHeader(headers map[string]string, name, value string) {
	switch earlier, repeated := headers[name]; {
	case !repeated:
		headers[name] = value
	case name == "cookie":
		headers[name] = earlier + "; " + value
	case slices.Contains(coalesced, name):
		headers[name] = earlier + "," + value
	default:
		headers[name] = earlier + "\n" + value
	}
}

// coalesced are common headers of which Envoy keeps only one, with the values joined.
var coalesced = []string{
	"accept", "accept-encoding", "authorization", "cache-control", "content-type", "origin", "referer", "user-agent", "via",
	"x-forwarded-client-cert", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-request-id",
}

func (m *message) received() *Received {
	r := &Received{Host: m.get(":authority"), Path: m.get(":path"), Headers: map[string]string{}}
	for name := range m.headers {
		if !strings.HasPrefix(name, ":") {
			r.Headers[name] = m.get(name)
		}
	}
	return r
}
