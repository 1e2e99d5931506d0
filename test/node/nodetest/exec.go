package nodetest

import (
	"fmt"
	"io"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	clientspdy "k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

// ExecIn runs a command in a container of a workload's first pod. It returns standard output; the error holds standard error.
func (n *Namespace) ExecIn(workload, container string, command ...string) (string, error) {
	n.t.Helper()
	var stdout strings.Builder
	if err := n.execIn(n.Pod(workload).Name, container, command, nil, &stdout); err != nil {
		return stdout.String(), fmt.Errorf("%w%s", err, &stdout)
	}
	return stdout.String(), nil
}

// execIn is kubectl exec without its pings. A ping that crosses the command's end makes the API server or the kubelet drop
// the output and exit code that it has not yet passed on, and the client takes that for a success.
func (n *Namespace) execIn(pod, container string, command []string, stdin io.Reader, stdout io.Writer) error {
	tlsConfig, err := rest.TLSConfigFor(n.Config)
	if err != nil {
		return err
	}
	upgrader, err := spdy.NewRoundTripper(tlsConfig)
	if err != nil {
		return err
	}
	transport, err := rest.HTTPWrappersForConfig(n.Config, upgrader)
	if err != nil {
		return err
	}
	options := &corev1.PodExecOptions{Container: container, Command: command, Stdin: stdin != nil, Stdout: true, Stderr: true}
	url := n.Client.CoreV1().RESTClient().Post().Namespace(n.Name).Resource("pods").Name(pod).SubResource("exec").
		VersionedParams(options, scheme.ParameterCodec).URL()
	executor, err := remotecommand.NewSPDYExecutorForTransports(transport, clientspdy.NewUpgraderForStreaming(upgrader), http.MethodPost, url)
	if err != nil {
		return err
	}
	var stderr strings.Builder
	streams := remotecommand.StreamOptions{Stdin: stdin, Stdout: stdout, Stderr: &stderr}
	if err := executor.StreamWithContext(n.t.Context(), streams); err != nil {
		return fmt.Errorf("%s in %s/%s: %w: %s", strings.Join(command, " "), n.Name, pod, err, &stderr)
	}
	return nil
}
