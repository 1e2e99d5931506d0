package upstream_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"net/url"
	"path/filepath"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	secretv3 "github.com/envoyproxy/go-control-plane/envoy/service/secret/v3"
	"google.golang.org/grpc"

	"telltale/internal/base/memo"
	"telltale/internal/compiler/engine"
	"telltale/internal/control/xds"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/test/testbed"
)

// startEnvoy runs a real Envoy on what the engine compiles for the node, and waits until it serves.
func startEnvoy(t *testing.T, objects []*resource.Object, node *corev3.Node, keys *secrets) *testbed.Envoy {
	t.Helper()
	var source fixedConfig
	engine.Load(objects, mesh.Options{Build: mesh.Upstream}).Read(func(c *memo.Ctx) {
		p, err := mesh.ParseNode(node, mesh.OptionsOf(c))
		testbed.Must(t, err)
		source.config = &xds.Config{Snapshot: engine.Compile(c, mesh.Complete(c, p), engine.Asked{}).Snapshot}
	})
	options := xds.Options{OnReject: func(_ xds.Info, r xds.Rejection) { t.Errorf("Envoy rejected: %+v", r) }}
	ads := serve(t, xds.New(source, options).GRPC(), "tcp", "127.0.0.1:0")

	sds := grpc.NewServer()
	secretv3.RegisterSecretDiscoveryServiceServer(sds, keys)
	socket := serve(t, sds, "unix", filepath.Join(testbed.ShortTempDir(t), "sds"))

	envoy := testbed.StartEnvoy(t, testbed.EnvoyOptions{ADS: ads, Node: node, SDSSocket: socket})
	envoy.Eventually(envoy.Ready)
	return envoy
}

func serve(t *testing.T, server *grpc.Server, network, address string) string {
	l, err := net.Listen(network, address)
	testbed.Must(t, err)
	go func() { _ = server.Serve(l) }()
	t.Cleanup(server.Stop)
	return l.Addr().String()
}

type fixedConfig struct{ config *xds.Config }

func (f fixedConfig) Connect(context.Context, *corev3.Node, func()) (xds.Session, error) {
	return f, nil
}
func (f fixedConfig) Config() (*xds.Config, error) { return f.config, nil }
func (fixedConfig) Ask(compiled.Type, []string)    {}
func (fixedConfig) Close()                         {}

// secrets serves a workload's key pair and the mesh's roots.
type secrets struct {
	secretv3.UnimplementedSecretDiscoveryServiceServer
	certificate, key, roots []byte
}

// selfSigned returns an identity that is its own root.
func selfSigned(t *testing.T, account string) *secrets {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testbed.Must(t, err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		Subject:      pkix.Name{Organization: []string{account}},
		NotBefore:    time.Now().Add(-time.Hour),
		NotAfter:     time.Now().Add(time.Hour),
		URIs:         []*url.URL{{Scheme: "spiffe", Host: "cluster.local", Path: "/ns/shop/sa/" + account}},
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	testbed.Must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	testbed.Must(t, err)
	return &secrets{
		certificate: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		key:         pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}),
	}
}

func (s *secrets) StreamSecrets(stream secretv3.SecretDiscoveryService_StreamSecretsServer) error {
	inline := func(b []byte) *corev3.DataSource {
		return &corev3.DataSource{Specifier: &corev3.DataSource_InlineBytes{InlineBytes: b}}
	}
	for {
		request, err := stream.Recv()
		if err != nil {
			return err
		}
		if request.GetResponseNonce() != "" {
			continue
		}
		response := &discoveryv3.DiscoveryResponse{TypeUrl: request.GetTypeUrl(), VersionInfo: "1", Nonce: "1"}
		for _, name := range request.GetResourceNames() {
			secret := &tlsv3.Secret{Name: name, Type: &tlsv3.Secret_ValidationContext{
				ValidationContext: &tlsv3.CertificateValidationContext{TrustedCa: inline(s.roots)},
			}}
			if name == "default" {
				secret.Type = &tlsv3.Secret_TlsCertificate{
					TlsCertificate: &tlsv3.TlsCertificate{CertificateChain: inline(s.certificate), PrivateKey: inline(s.key)},
				}
			}
			response.Resources = append(response.Resources, compiled.Any(secret))
		}
		if err := stream.Send(response); err != nil {
			return err
		}
	}
}
