// Package node runs a real one-node Kubernetes: etcd, the control plane, containerd, a kubelet, kube-proxy and CoreDNS.
//
// The node has namespaces and cgroups of its own, and no route out, so no image can be pulled. It keeps its images and objects
// in memory, and writes only its kubeconfig, keys and logs, into one folder. It needs root on Linux, and scripts/find-node.
// The command cmd/node keeps one up, and tests reach one through the package nodetest.
package node

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// Registry is the host of the images that are made for a node. It cannot be resolved, so nothing is ever pulled in their place.
const Registry = "registry.invalid"

// Node is one that is running.
type Node struct {
	Dir string
	pid string // of its first process
}

// Open returns the node that runs in dir.
func Open(dir string) (*Node, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	pid, err := os.ReadFile(filepath.Join(dir, "pid"))
	n := &Node{dir, string(pid)}
	// The id of a node that was killed may since have gone to another process.
	if marker, _ := os.ReadFile(n.Path(markerFile)); err != nil || string(marker) != dir {
		return nil, fmt.Errorf("no node is running in %s", dir)
	}
	return n, nil
}

// markerFile holds, on a node, the path of its folder.
const markerFile = "/run/node-dir"

// Kubeconfig returns the admin's file. It works only in the node's network.
func (n *Node) Kubeconfig() string { return filepath.Join(n.Dir, "kubeconfig") }

// AuditLog returns the file in which the API server lists the requests of service accounts.
func (n *Node) AuditLog() string { return filepath.Join(n.Dir, "log", "audit.log") }

// Path returns where this machine sees a file of the node's, such as /etc/cni/net.d.
func (n *Node) Path(path string) string { return filepath.Join("/proc", n.pid, "root", path) }

// Command runs a program of this machine's in the node's network, where it reaches the API server and the address
// of every pod, Service and load balancer. kubectl and helm act as the admin.
func (n *Node) Command(args ...string) *exec.Cmd {
	cmd := exec.Command("nsenter", slices.Concat([]string{"--target", n.pid, "--net", "--"}, args)...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+n.Kubeconfig(), "KUBECACHEDIR="+filepath.Join(n.Dir, "cache"), "no_proxy=*", "NO_PROXY=*",
		"PATH="+n.Path(binDir)+":"+os.Getenv("PATH"))
	return cmd
}

// Import loads an image archive. It does nothing if reference is not empty and the node has that image.
func (n *Node) Import(archive, reference string) error {
	present, err := n.ctr("images", "list", "--quiet")
	if err == nil && !slices.Contains(strings.Fields(present), reference) {
		_, err = n.ctr("images", "import", archive)
	}
	return err
}

// Kill sends SIGKILL to a container, given its id as a pod's status has it.
func (n *Node) Kill(containerID string) error {
	_, err := n.ctr("tasks", "kill", "--signal=SIGKILL", strings.TrimPrefix(containerID, "containerd://"))
	return err
}

// KillSandbox has the kubelet give a pod a new network and start its containers again, as it does after a reboot.
func (n *Node) KillSandbox(podUID string) error {
	id, err := n.ctr("containers", "list", "--quiet", `labels."io.cri-containerd.kind"==sandbox,labels."io.kubernetes.pod.uid"==`+podUID)
	if err != nil {
		return err
	}
	return n.Kill(strings.TrimSpace(id))
}

// RunBeside runs a program of this machine's, such as iptables, in the network of a container's pod.
func (n *Node) RunBeside(containerID string, command ...string) error {
	network, err := n.NetworkOf(containerID)
	if err == nil {
		_, err = run("nsenter", append([]string{"--net=" + network, "--"}, command...)...)
	}
	return err
}

// NetworkOf returns the file that stands for the network namespace of a container's pod.
func (n *Node) NetworkOf(containerID string) (string, error) {
	tasks, err := n.ctr("tasks", "list")
	for line := range strings.Lines(tasks) {
		if task := strings.Fields(line); len(task) > 1 && "containerd://"+task[0] == containerID {
			return n.Path("/proc/" + task[1] + "/ns/net"), nil
		}
	}
	return "", errors.Join(fmt.Errorf("the container %s is not running", containerID), err)
}

func (n *Node) ctr(args ...string) (string, error) {
	flags := []string{"--address", n.Path("/run/containerd/containerd.sock"), "--namespace", "k8s.io"}
	return run(n.Path(binDir+"/ctr"), append(flags, args...)...)
}

// binDir is where a node has the programs that scripts/find-node installed.
const binDir = "/run/bin"

// Tools returns the folder into which scripts/find-node installs.
func Tools(checkout string) string { return filepath.Join(checkout, ".tools", "node") }

// Check returns what keeps a node from starting on this machine.
func Check(checkout string) error {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		return errors.New("a node needs root on Linux")
	}
	if _, err := os.Stat(Tools(checkout)); err != nil {
		return fmt.Errorf("a node needs the programs that scripts/find-node installs: %w", err)
	}
	for _, program := range []string{"ip", "iptables", "ip6tables", "unshare", "nsenter", "mount"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("a node needs iproute2, iptables and util-linux: %w", err)
		}
	}
	if _, err := run("unshare", "--net", "--mount", "--cgroup", "true"); err != nil {
		return fmt.Errorf("a node needs namespaces of its own: %w", err)
	}
	_, err := cgroupParents()
	return err
}

func run(program string, args ...string) (string, error) {
	output, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, output)
	}
	return string(output), nil
}

func write(path, content string) error { return os.WriteFile(path, []byte(content), 0o600) }
