package kube

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"telltale/test/testbed"
)

const (
	nodeIP = "10.244.0.1"
	// The first address of the Service range, which the API server's certificate names.
	apiServerIP = "10.96.0.1"

	controlPlaneImage = "registry.example/telltale:test"
	proxyImage        = "registry.example/telltale-proxy:test"
)

// node stands in for a kubelet. A container with one of telltale's images is the real binary, and any other an echo application.
type node struct {
	*cluster
	*testbed.Network
	toAPIServer *relay
	hosts       string // each pod's /etc/hosts, since there is no DNS
	started     int
}

// pod is one that runs on the node.
type pod struct {
	*corev1.Pod
	*testbed.Network
	// main is the process of its control plane or agent.
	main *testbed.Process
}

func startNode(c *cluster) *node {
	for _, tool := range []string{"iptables-restore", "unshare", "setpriv", "mount"} {
		testbed.Tool(c.t, tool)
	}
	n := &node{cluster: c, Network: testbed.NewNetwork(c.t)}
	n.Configure(c.t, "link add name hub address 02:00:00:00:00:01 type bridge", "address add "+nodeIP+"/24 dev hub", "link set hub up",
		"address add "+apiServerIP+"/32 dev lo")
	n.toAPIServer = c.relayToAPIServer(n.Listen(c.t, apiServerIP+":443"))
	return n
}

// templateOf returns a pod as a Deployment's controller would make it.
func (n *node) templateOf(namespace, deployment string) *corev1.Pod {
	n.t.Helper()
	d, err := n.client.AppsV1().Deployments(namespace).Get(n.t.Context(), deployment, metav1.GetOptions{})
	n.must(err)
	p := &corev1.Pod{ObjectMeta: d.Spec.Template.ObjectMeta, Spec: d.Spec.Template.Spec}
	p.Namespace, p.GenerateName = namespace, deployment+"-"
	return p
}

// run creates a pod through the API server, and starts the containers that come back in a kubelet's order.
// It reports the pod's address as late as a kubelet might: the proxy must get ready while the pod is still Pending.
func (n *node) run(wanted *corev1.Pod) *pod {
	n.t.Helper()
	pods := n.client.CoreV1().Pods(wanted.Namespace)
	created, err := pods.Create(n.t.Context(), wanted, metav1.CreateOptions{})
	n.must(err)
	n.started++
	ip, cable := "10.244.0."+strconv.Itoa(9+n.started), "to"+strconv.Itoa(n.started)
	created.Status = corev1.PodStatus{
		Phase: corev1.PodRunning, HostIP: nodeIP, PodIP: ip, PodIPs: []corev1.PodIP{{IP: ip}},
		Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
	}
	p := &pod{Pod: created, Network: testbed.NewNetwork(n.t)}
	p.Connect(n.t, "eth0", n.Network, cable)
	n.Configure(n.t, "link set "+cable+" master hub")
	p.Configure(n.t, "address add "+ip+"/24 dev eth0", "route add default via "+nodeIP)

	for i, c := range slices.Concat(p.Spec.InitContainers, p.Spec.Containers) {
		switch {
		case c.Image != controlPlaneImage && c.Image != proxyImage:
			n.serveEcho(p, c)
		case i < len(p.Spec.InitContainers) && c.RestartPolicy == nil: // it needs this machine's iptables, and mounts nothing
			_, err := p.Run(exec.Command("setpriv", slices.Concat([]string{"--no-new-privs", capabilities(c), n.programOf(c)}, c.Args)...))
			n.must(err)
		default:
			if p.main = p.Start(n.t, p.Name, n.container(p, c)); i < len(p.Spec.InitContainers) {
				n.waitFor(p, c.StartupProbe)
			}
		}
	}
	_, err = pods.UpdateStatus(n.t.Context(), created, metav1.UpdateOptions{})
	n.must(err)
	return p
}

// programOf returns what a container's image has installed as telltale.
func (n *node) programOf(c corev1.Container) string {
	if c.Image == proxyImage {
		return testbed.AgentBinary(n.t)
	}
	return testbed.Binary(n.t)
}

// capabilities is setpriv's flag for a container that drops all but those that it adds.
func capabilities(c corev1.Container) string {
	flag := "--bounding-set=-all"
	for _, name := range c.SecurityContext.Capabilities.Add {
		flag += ",+" + strings.ToLower(string(name))
	}
	return flag
}

func (n *node) serveEcho(p *pod, c corev1.Container) {
	for _, port := range c.Ports {
		server := &http.Server{Handler: testbed.EchoHandler(p.Name), ReadHeaderTimeout: testbed.Patience}
		listener := p.Listen(n.t, fmt.Sprint(":", port.ContainerPort))
		go func() { _ = server.Serve(listener) }()
		n.t.Cleanup(func() { _ = server.Close() })
	}
}

// enter has a mount namespace of its own, in which /etc and /var/run are the container's and /tmp cannot be written.
const enter = `root=$1 telltale=$2 envoy=$3 user=$4 group=$5 capabilities=$6; shift 6
mount --bind "$telltale" "$root/var/run/bin/telltale"
mount --bind "$envoy" "$root/var/run/bin/envoy"
mount --bind "$root/etc" /etc
mount --no-mtab --rbind "$root/var/run" /var/run
mount --no-mtab -t tmpfs -o ro none /tmp
cd /
exec setpriv --reuid "$user" --regid "$group" --clear-groups --no-new-privs "$capabilities" --pdeathsig KILL ` +
	`env PATH=/var/run/bin telltale "$@"`

var reference = regexp.MustCompile(`\$\$|\$\(\w+\)`)

func (n *node) container(p *pod, c corev1.Container) *exec.Cmd {
	n.t.Helper()
	root := n.t.TempDir()
	for name, content := range n.files(p, c) {
		testbed.WriteFile(n.t, filepath.Join(root, name), content)
		n.must(os.Chmod(filepath.Dir(filepath.Join(root, name)), 0o777))
	}
	env := map[string]string{"KUBERNETES_SERVICE_HOST": apiServerIP, "KUBERNETES_SERVICE_PORT": "443", "PATH": os.Getenv("PATH")}
	expand := func(text string) string {
		return reference.ReplaceAllStringFunc(text, func(found string) string {
			if found == "$$" {
				return "$"
			}
			return cmp.Or(env[strings.Trim(found, "$()")], found)
		})
	}
	for _, v := range c.Env {
		if env[v.Name] = expand(v.Value); v.ValueFrom != nil {
			env[v.Name] = p.field(v.ValueFrom.FieldRef.FieldPath)
		}
	}
	cmd := exec.Command("unshare", "--mount", "sh", "-ec", enter, "sh", root, n.programOf(c), testbed.EnvoyPath(n.t),
		fmt.Sprint(*c.SecurityContext.RunAsUser), fmt.Sprint(*c.SecurityContext.RunAsGroup), capabilities(c))
	for _, arg := range c.Args {
		cmd.Args = append(cmd.Args, expand(arg))
	}
	for name, value := range env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	return cmd
}

// files are what a container finds in its file system, by path.
func (n *node) files(p *pod, c corev1.Container) map[string]string {
	n.t.Helper()
	files := map[string]string{"/etc/hosts": n.hosts, "/var/run/bin/telltale": "", "/var/run/bin/envoy": ""}
	token := func(audiences ...string) string {
		bound := &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: p.Name, UID: p.UID}
		return n.token(p.Namespace, p.Spec.ServiceAccountName, authenticationv1.TokenRequestSpec{Audiences: audiences, BoundObjectRef: bound})
	}
	if c.Image == controlPlaneImage {
		authority, err := os.ReadFile(n.Config.CAFile)
		n.must(err)
		const account = "/var/run/secrets/kubernetes.io/serviceaccount/"
		files[account+"token"], files[account+"ca.crt"] = token(), string(authority)
	}
	for _, mount := range c.VolumeMounts {
		dir := mount.MountPath + "/"
		switch v := p.Spec.Volumes[slices.IndexFunc(p.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]; {
		case v.EmptyDir != nil:
			files[dir+".empty"] = ""
		case v.DownwardAPI != nil:
			for _, item := range v.DownwardAPI.Items {
				files[dir+item.Path] = p.field(item.FieldRef.FieldPath)
			}
		case v.Projected != nil:
			wanted := v.Projected.Sources[0].ServiceAccountToken
			files[dir+wanted.Path] = token(wanted.Audience)
		case v.ConfigMap != nil:
			testbed.Eventually(n.t, func() error {
				found, err := n.client.CoreV1().ConfigMaps(p.Namespace).Get(n.t.Context(), v.ConfigMap.Name, metav1.GetOptions{})
				for name, content := range found.Data {
					files[dir+name] = content
				}
				return err
			})
		}
	}
	return files
}

// field is the downward API.
func (p *pod) field(path string) string {
	lines := func(pairs map[string]string) (text string) {
		for _, key := range slices.Sorted(maps.Keys(pairs)) {
			text += fmt.Sprintf("%s=%q\n", key, pairs[key])
		}
		return text
	}
	return map[string]string{
		"metadata.name": p.Name, "metadata.namespace": p.Namespace,
		"metadata.labels": lines(p.Labels), "metadata.annotations": lines(p.Annotations),
		"spec.serviceAccountName": p.Spec.ServiceAccountName, "spec.nodeName": p.Spec.NodeName,
		"status.podIP": p.Status.PodIP, "status.hostIP": p.Status.HostIP,
	}[path]
}

func (p *pod) addr(port int) string { return p.Status.PodIP + ":" + strconv.Itoa(port) }

// waitReady waits until every container's own readiness probe passes, as asked from the node.
func (n *node) waitReady(pods ...*pod) {
	n.t.Helper()
	for _, p := range pods {
		for _, c := range slices.Concat(p.Spec.InitContainers, p.Spec.Containers) {
			if c.ReadinessProbe != nil {
				n.waitFor(p, c.ReadinessProbe)
			}
		}
	}
}

func (n *node) waitFor(p *pod, probe *corev1.Probe) {
	n.t.Helper()
	p.main.Eventually(n.Expect(http.StatusOK, "http://"+p.addr(probe.HTTPGet.Port.IntValue())+probe.HTTPGet.Path))
}
