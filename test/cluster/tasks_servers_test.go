package cluster

import (
	"bufio"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	authv3 "github.com/envoyproxy/go-control-plane/envoy/service/auth/v3"
	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/registry"
	collectorlogs "go.opentelemetry.io/proto/otlp/collector/logs/v1"
	collectortrace "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"

	"telltale/test/testbed"
	"telltale/test/testbed/echo"
)

// taskPod is a pod whose application is the test itself, which listens in the pod's network and so knows what it has been sent.
type taskPod struct {
	corev1.Pod
	network *testbed.Network

	mu      sync.Mutex
	records strings.Builder
}

func (p *taskPod) record(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	fmt.Fprintf(&p.records, format+"\n", args...)
}

func (p *taskPod) heard() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.records.String()
}

// taskServers are the applications, and the hosts outside the cluster, which are on the node's own address.
type taskServers struct {
	t              *testing.T
	roots          *x509.CertPool
	server, client tls.Certificate
	files          *http.ServeMux // JWT keys, a Wasm module and a registry
	variables      []string       // for strings.NewReplacer
}

type taskPorts struct{ http, tls int }

var podPorts, outsidePorts = taskPorts{8080, 8443}, taskPorts{80, 443}

// Every server also has these.
const (
	authorizerPort = 8081
	grpcPort       = 9090
	mutualTLSPort  = 9443
	connectPort    = 3128
)

var tcpPorts = []int{9000, 9001, 9002}

var quiet = log.New(io.Discard, "", 0)

func newTaskServers(t *testing.T, address string) *taskServers {
	s := &taskServers{t: t, roots: x509.NewCertPool(), files: http.NewServeMux(), variables: []string{"$NODE", address}}
	ca := s.certify("CA", nil)
	s.roots.AddCert(ca.Leaf)
	names := []string{"outside.example", "*.outside.example", "*.shop.example"}
	s.server, s.client = s.certify("SERVER", &ca, names...), s.certify("CLIENT", &ca, "client.example")
	s.certify("RENEWED", &ca, names...)
	s.certify("STRANGER", nil)
	s.issueTokens()

	module, _ := testbed.BuildStamp(t)
	s.files.HandleFunc("/stamp.wasm", func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, module) })
	s.files.Handle("/v2/", registry.New(registry.Logger(quiet)))
	s.serve(&taskPod{}, "outside", outsidePorts)
	content, err := os.ReadFile(module)
	testbed.Must(t, err)
	image, err := crane.Image(map[string][]byte{"plugin.wasm": content})
	testbed.Must(t, err)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: s.roots, ServerName: names[0]}}
	testbed.Must(t, crane.Push(image, address+"/stamp:v1", crane.WithTransport(transport), crane.WithAuth(authn.Anonymous)))
	return s
}

// keyOf gives the same key in every run, so that the pods of a node that is kept go on trusting it.
func (s *taskServers) keyOf(name string) *ecdsa.PrivateKey {
	seed := sha256.Sum256([]byte(name))
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), seed[:])
	testbed.Must(s.t, err)
	return key
}

// certify makes a certificate, or with no issuer a root, and the variables $NAME_CERT and $NAME_KEY.
func (s *taskServers) certify(name string, issuer *tls.Certificate, hosts ...string) tls.Certificate {
	key := s.keyOf(name)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: strings.ToLower(name)}, DNSNames: hosts, IsCA: issuer == nil, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	testbed.Must(s.t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	testbed.Must(s.t, err)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	s.variables = append(s.variables, "$"+name+"_CERT", strconv.Quote(string(certPEM)), "$"+name+"_KEY", strconv.Quote(string(keyPEM)))
	certificate, err := tls.X509KeyPair(certPEM, keyPEM)
	testbed.Must(s.t, err)
	return certificate
}

func (s *taskServers) issueTokens() {
	key := jose.JSONWebKey{Key: s.keyOf("tokens"), KeyID: "one", Algorithm: string(jose.ES256)}
	s.files.HandleFunc("/keys.json", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{key.Public()}})
	})
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil)
	testbed.Must(s.t, err)
	for name, claims := range map[string]map[string]any{
		"$ANA_TOKEN":     {"sub": "ana", "plan": "gold", "teams": []string{"buyers", "staff"}, "home": map[string]string{"city": "Porto"}},
		"$BEN_TOKEN":     {"sub": "ben"},
		"$EXPIRED_TOKEN": {"sub": "ana", "exp": 1_000_000},
	} {
		token, err := jwt.Signed(signer).Claims(jwt.Claims{Issuer: "login.example"}).Claims(claims).Serialize()
		testbed.Must(s.t, err)
		s.variables = append(s.variables, name, token)
	}
}

func (s *taskServers) serve(p *taskPod, name string, ports taskPorts) {
	listen := func(port int) net.Listener { return p.network.Listen(s.t, fmt.Sprint("0.0.0.0:", port)) }
	serve := func(listener net.Listener, handler http.HandlerFunc) {
		server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute, Protocols: &http.Protocols{}, ErrorLog: quiet}
		server.Protocols.SetHTTP1(true)
		server.Protocols.SetUnencryptedHTTP2(true)
		go func() { _ = server.Serve(listener) }()
	}
	app := s.application(p, name)
	serve(listen(ports.http), app)
	serve(tls.NewListener(listen(ports.tls), &tls.Config{Certificates: []tls.Certificate{s.server}}), app)
	mutual := &tls.Config{Certificates: []tls.Certificate{s.server}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: s.roots}
	serve(tls.NewListener(listen(mutualTLSPort), mutual), app)
	serve(listen(authorizerPort), authorizeHTTP)
	serve(listen(connectPort), s.tunnel)
	serve(listen(grpcPort), grpcServices(p))
	for _, port := range tcpPorts {
		go answerTCP(listen(port), fmt.Sprintf("from %s port %d\n", name, port))
	}
}

// application echoes. It adds the header tls for a request that came to it over TLS, and fails if the query has broken=NAME.
func (s *taskServers) application(p *taskPod, name string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if _, pattern := s.files.Handler(r); pattern != "" {
			s.files.ServeHTTP(w, r)
			return
		}
		p.record("%s %s%s", r.Method, r.Host, r.RequestURI)
		recordSpans(p, r)
		if r.TLS != nil {
			r.Header.Set("Tls", "sni="+r.TLS.ServerName)
			for _, peer := range r.TLS.PeerCertificates {
				r.Header.Add("Tls", "peer="+peer.Subject.CommonName)
			}
		}
		if r.URL.Query().Get("broken") == name {
			w.WriteHeader(http.StatusInternalServerError)
		}
		echo.Handler(name).ServeHTTP(w, r)
	}
}

func answerTCP(listener net.Listener, answer string) {
	for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
		go func() {
			if _, err := bufio.NewReader(conn).ReadString('\n'); err == nil {
				_, _ = io.WriteString(conn, answer)
			}
			_ = conn.Close()
		}()
	}
}

// tunnel is an HTTP proxy that takes every CONNECT to the outside's TLS port.
func (s *taskServers) tunnel(w http.ResponseWriter, _ *http.Request) {
	upstream, err := net.Dial("tcp", testbed.Loopback(outsidePorts.tls))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer func() { _ = upstream.Close() }()
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer func() { _ = conn.Close() }()
	_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
	go func() { _, _ = io.Copy(conn, upstream) }()
	_, _ = io.Copy(upstream, conn)
}

// Both authorizers let in a request with the header "x-pass: yes".
func authorizeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Checked", "http")
	if r.Header.Get("X-Pass") != "yes" {
		http.Error(w, "no pass", http.StatusForbidden)
	}
}

type authorizer struct{}

func (authorizer) Check(_ context.Context, request *authv3.CheckRequest) (*authv3.CheckResponse, error) {
	if request.GetAttributes().GetRequest().GetHttp().GetHeaders()["x-pass"] != "yes" {
		return &authv3.CheckResponse{Status: &status.Status{Code: int32(codes.PermissionDenied)}}, nil
	}
	header := &corev3.HeaderValue{Key: "x-checked", Value: "grpc for " + request.GetAttributes().GetSource().GetPrincipal()}
	ok := &authv3.OkHttpResponse{Headers: []*corev3.HeaderValueOption{{Header: header}}}
	return &authv3.CheckResponse{Status: &status.Status{}, HttpResponse: &authv3.CheckResponse_OkResponse{OkResponse: ok}}, nil
}

// limiter finds any request over its limit that has a descriptor with "scarce" in it.
type limiter struct{}

func (limiter) ShouldRateLimit(_ context.Context, request *ratelimitv3.RateLimitRequest) (*ratelimitv3.RateLimitResponse, error) {
	if strings.Contains(fmt.Sprint(request.GetDescriptors()), "scarce") {
		return &ratelimitv3.RateLimitResponse{OverallCode: ratelimitv3.RateLimitResponse_OVER_LIMIT}, nil
	}
	return &ratelimitv3.RateLimitResponse{OverallCode: ratelimitv3.RateLimitResponse_OK}, nil
}

func grpcServices(p *taskPod) http.HandlerFunc {
	server := grpc.NewServer()
	authv3.RegisterAuthorizationServer(server, authorizer{})
	ratelimitv3.RegisterRateLimitServiceServer(server, limiter{})
	collectortrace.RegisterTraceServiceServer(server, spanCollector{pod: p})
	collectorlogs.RegisterLogsServiceServer(server, logCollector{pod: p})
	return server.ServeHTTP
}
