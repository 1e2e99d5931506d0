package cluster

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/txtar"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"telltale/test/testbed"
)

const (
	taskPatience = 30 * time.Second // for a line to hold
	settleTime   = time.Second      // after an edit, so that a line is seldom tried on the config from before
)

// taskRun is one script under way.
type taskRun struct {
	*twoMeshes
	t           *testing.T
	archive     *txtar.Archive
	objects     testbed.Objects
	began       metav1.Time
	at          string // the line's place and text
	applied     []*unstructured.Unstructured
	meshChanged bool
	prechecked  bool
	lastCall    []string
}

// afterEveryTask shows that nothing of a task outlives its objects.
const afterEveryTask = `call till http://api/ => status 200, from api, > x-forwarded-client-cert
call legacy http://api/ => status 200
call till http://outside.example/ => status 200`

func (m *twoMeshes) runTask(t *testing.T, file string, archive *txtar.Archive) {
	r := &taskRun{twoMeshes: m, t: t, archive: archive, began: metav1.Now()}
	config := rest.CopyConfig(m.Config)
	config.WarningHandler = r
	r.objects = testbed.Objects{Client: dynamic.NewForConfigOrDie(config)}
	defer func() {
		r.undo()
		r.runLines("afterwards", afterEveryTask)
	}()
	r.runLines(file, string(archive.Comment))
	if !r.prechecked {
		r.runLines("at the end", "precheck => verdict differs") // by the flags that suit istiod to stock Envoy
	}
}

// HandleWarningHeader shows what kubectl apply would.
func (r *taskRun) HandleWarningHeader(_ int, _, text string) { r.t.Logf("warning: %s", text) }

func (r *taskRun) runLines(file, script string) {
	for i, line := range strings.Split(script, "\n") {
		if line == "" || line[0] == '#' {
			continue
		}
		r.at = fmt.Sprintf("%s:%d: %s", file, i+1, line)
		command, wants, _ := strings.Cut(line, " => ")
		reader := csv.NewReader(strings.NewReader(command))
		reader.Comma = ' '
		words, err := reader.Read()
		testbed.Must(r.t, err)
		sides := r.sides
		if only := slices.IndexFunc(sides, func(s *side) bool { return words[0] == s.name+":" }); only >= 0 {
			sides, words = sides[only:only+1], words[1:]
		}
		r.runLine(sides, words[0], words[1:], wants)
	}
}

func (r *taskRun) runLine(sides []*side, command string, args []string, wants string) {
	switch command {
	case "apply", "delete", "mesh", "deploy":
		for _, s := range sides {
			r.edit(s, command, args)
		}
		time.Sleep(settleTime)
		r.awaitPods(r.t)
	case "await":
		for _, s := range sides {
			r.For(r.t).MustKubectl("--namespace", s.namespace(), "wait", "--for=create", "--timeout=1m", "deployment/"+r.expand(s, args[0]))
		}
		r.awaitPods(r.t)
	case "call":
		r.lastCall = args
		r.expect(sides, wants, func(s *side) []string { return masked(s, r.call(s, args)...) })
	case "log", "heard", "metric":
		r.expect(sides, wants, func(s *side) []string {
			r.call(s, r.lastCall)
			return masked(s, r.lastLine(s, command, args[0], regexp.MustCompile(args[1])))
		})
	case "precheck":
		r.prechecked = true
		r.expect(r.sides[:1], wants, r.precheck)
	default:
		r.t.Fatalf("%s\nthere is no such command", r.at)
	}
}

func (r *taskRun) edit(s *side, command string, args []string) {
	switch command {
	case "mesh":
		r.meshChanged = true
		r.setMesh(r.t, s, section(r.t, r.archive, args[0]))
	case "deploy":
		r.write(s, r.app(r.t, s, args[0], section(r.t, r.archive, args[0])), r.apply)
	case "apply", "delete":
		do := map[string]func(*unstructured.Unstructured) error{"apply": r.apply, "delete": r.delete}[command]
		for _, name := range args {
			r.write(s, r.expand(s, section(r.t, r.archive, name)), do)
		}
	}
}

var versionsOfKinds = map[string]string{
	"VirtualService": "networking.istio.io/v1", "DestinationRule": "networking.istio.io/v1", "ServiceEntry": "networking.istio.io/v1",
	"Gateway": "networking.istio.io/v1", "Sidecar": "networking.istio.io/v1", "WorkloadEntry": "networking.istio.io/v1",
	"EnvoyFilter": "networking.istio.io/v1alpha3", "Telemetry": "telemetry.istio.io/v1", "WasmPlugin": "extensions.istio.io/v1alpha1",
	"PeerAuthentication": "security.istio.io/v1", "RequestAuthentication": "security.istio.io/v1",
	"AuthorizationPolicy": "security.istio.io/v1", "Secret": "v1", "Service": "v1", "ConfigMap": "v1",
	"HTTPRoute": "gateway.networking.k8s.io/v1",
}

func (r *taskRun) write(s *side, manifests string, do func(*unstructured.Unstructured) error) {
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifests))
	for {
		o := &unstructured.Unstructured{}
		err := decoder.Decode(&o.Object)
		if errors.Is(err, io.EOF) {
			return
		}
		testbed.Must(r.t, err)
		if o.GetAPIVersion() == "" {
			o.SetAPIVersion(versionsOfKinds[o.GetKind()])
		}
		if o.GetNamespace() == "" {
			o.SetNamespace(s.namespace())
		}
		if err := do(o); err != nil {
			r.t.Fatalf("%s\nunder %s: %v", r.at, s.name, err)
		}
	}
}

func (r *taskRun) apply(o *unstructured.Unstructured) error {
	_, err := r.objects.Apply(r.t.Context(), o)
	r.applied = append(r.applied, o)
	return err
}

func (r *taskRun) delete(o *unstructured.Unstructured) error {
	if err := r.objects.Delete(r.t.Context(), o); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

func (r *taskRun) undo() {
	for _, o := range slices.Backward(r.applied) {
		testbed.Must(r.t, r.delete(o))
	}
	if r.meshChanged {
		for _, s := range r.sides {
			r.setMesh(r.t, s, "{}")
		}
	}
}
