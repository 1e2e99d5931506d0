package testbed

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	crdv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Kube is a real kube-apiserver on its own etcd. No controller or kubelet runs,
// so a test writes the ServiceAccounts, statuses and EndpointSlices that it needs.
type Kube struct {
	Kubeconfig string       // file for the user admin, of system:masters
	Config     *rest.Config // the same, with no rate limit
	AuditLog   string       // file with admin's writes, at level Metadata
	APIServer  *Process

	t     testing.TB
	flags []string
}

const kubeconfigText = `apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin}}]
clusters: [{name: test, cluster: {server: "https://%s", certificate-authority: %q}}]
users: [{name: admin, user: {token: %s}}]
`

const auditPolicyText = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata, users: [admin], verbs: [create, update, patch, delete]}]
`

// StartKube returns once the API server is ready. flags are added to kube-apiserver's.
func StartKube(t testing.TB, flags ...string) *Kube {
	t.Helper()
	Tool(t, "kube-apiserver")
	dir, port, token := t.TempDir(), FreePort(t), rand.Text()
	write := func(name, text string) string {
		WriteFile(t, filepath.Join(dir, name), text)
		return filepath.Join(dir, name)
	}
	key := write("accounts.key", signingKey(t))
	k := &Kube{t: t, AuditLog: filepath.Join(dir, "audit.log")}
	k.Kubeconfig = write("kubeconfig", fmt.Sprintf(kubeconfigText, Loopback(port), filepath.Join(dir, "apiserver.crt"), token))
	k.flags = append([]string{
		"--etcd-servers=" + startEtcd(t), "--cert-dir=" + dir,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port=" + strconv.Itoa(port),
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/16", "--allow-privileged",
		"--authorization-mode=RBAC",
		"--token-auth-file=" + write("tokens.csv", token+",admin,admin,system:masters\n"),
		"--service-account-key-file=" + key, "--service-account-signing-key-file=" + key,
		"--service-account-issuer=https://kubernetes.default.svc.cluster.local",
		"--audit-policy-file=" + write("audit.yaml", auditPolicyText), "--audit-log-path=" + k.AuditLog,
	}, flags...)
	if !slices.Contains(flags, "--enable-admission-plugins=ServiceAccount") {
		k.flags = append(k.flags, "--disable-admission-plugins=ServiceAccount") // or no pod is taken until its account is written
	}
	k.StartAPIServer()
	return k
}

func startEtcd(t testing.TB) (url string) {
	t.Helper()
	url, peer := "http://"+FreeAddr(t), "http://"+FreeAddr(t)
	Start(t, "etcd", exec.Command(Tool(t, "etcd"), "--data-dir="+t.TempDir(), "--unsafe-no-fsync",
		"--listen-client-urls="+url, "--advertise-client-urls="+url,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer))
	return url
}

func signingKey(t testing.TB) string {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	Must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}))
}

// StartAPIServer brings the API server back, with its address and data, after APIServer.Kill.
func (k *Kube) StartAPIServer() {
	k.t.Helper()
	k.APIServer = Start(k.t, "kube-apiserver", exec.Command(Tool(k.t, "kube-apiserver"), k.flags...))
	k.APIServer.Eventually(func() (err error) {
		if k.Config, err = clientcmd.BuildConfigFromFlags("", k.Kubeconfig); err != nil {
			return err // the server has yet to write its certificate
		}
		k.Config.QPS = -1
		_, err = k.Get("/readyz")
		return err
	})
}

// Get reads a path of the API as admin.
func (k *Kube) Get(path string) ([]byte, error) {
	client, err := rest.HTTPClientFor(k.Config)
	if err != nil {
		return nil, err
	}
	response, err := client.Get(k.Config.Host + path)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close() //nolint:errcheck // it was only read
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s: %s", path, response.Status, body)
	}
	return body, err
}

// Kubectl runs kubectl as admin. It returns standard output; the error holds standard error.
func (k *Kube) Kubectl(stdin string, args ...string) (string, error) {
	k.t.Helper()
	cmd := exec.Command(Tool(k.t, "kubectl"), args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+k.Kubeconfig, "KUBECACHEDIR="+filepath.Join(filepath.Dir(k.Kubeconfig), "cache"))
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w: %s", strings.Join(args, " "), err, &stderr)
	}
	return string(out), err
}

// Apply creates or updates the objects in a YAML text.
func (k *Kube) Apply(manifests string) {
	k.t.Helper()
	_, err := k.Kubectl(manifests, "apply", "--server-side", "--force-conflicts", "--validate=false", "-f", "-")
	Must(k.t, err)
}

// InstallCRDs applies CustomResourceDefinitions and waits until discovery lists them, which comes after they are established.
func (k *Kube) InstallCRDs(manifests string) {
	k.t.Helper()
	k.Apply(manifests)
	var crds crdv1.CustomResourceDefinitionList
	Must(k.t, k.getJSON("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &crds))
	for _, crd := range crds.Items {
		for _, version := range crd.Spec.Versions {
			if version.Served {
				k.APIServer.Eventually(func() error { return k.discovers(crd.Spec.Group+"/"+version.Name, crd.Spec.Names.Plural) })
			}
		}
	}
}

func (k *Kube) discovers(groupVersion, plural string) error {
	var groups metav1.APIGroupList
	var resources metav1.APIResourceList
	if err := errors.Join(k.getJSON("/apis", &groups), k.getJSON("/apis/"+groupVersion, &resources)); err != nil {
		return err
	}
	if !slices.Contains(metav1.ExtractGroupVersions(&groups), groupVersion) ||
		!slices.ContainsFunc(resources.APIResources, func(r metav1.APIResource) bool { return r.Name == plural }) {
		return fmt.Errorf("discovery lacks %s of %s", plural, groupVersion)
	}
	return nil
}

func (k *Kube) getJSON(path string, value any) error {
	body, err := k.Get(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(body, value)
}

// InstallIstioCRDs installs the CRDs of the istio.io/api module.
func (k *Kube) InstallIstioCRDs() {
	k.t.Helper()
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "istio.io/api").Output()
	Must(k.t, err)
	manifests, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), "kubernetes", "customresourcedefinitions.gen.yaml"))
	Must(k.t, err)
	k.InstallCRDs(string(manifests))
}
