package rollout

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

var apiVersions = map[string]string{
	"AuthorizationPolicy": "security.istio.io/v1", "PeerAuthentication": "security.istio.io/v1",
	"RequestAuthentication": "security.istio.io/v1", "EnvoyFilter": "networking.istio.io/v1alpha3",
	"WasmPlugin": "extensions.istio.io/v1alpha1", "Telemetry": "telemetry.istio.io/v1", "Service": "v1",
}

// object writes a document. The name may start with a namespace and a slash.
func object(kind, name, spec string) string {
	namespace, name, qualified := strings.Cut(name, "/")
	if !qualified {
		namespace, name = "shop", namespace
	}
	apiVersion, known := apiVersions[kind]
	if !known {
		apiVersion = "networking.istio.io/v1"
	}
	return fmt.Sprintf("---\napiVersion: %s\nkind: %s\nmetadata: {name: %s, namespace: %s}\nspec: {%s}\n",
		apiVersion, kind, name, namespace, spec)
}

func authz(name, action, paths string, more ...string) string {
	return object("AuthorizationPolicy", name,
		strings.Join(append(more, "action: "+action, "rules: [{to: [{operation: {paths: ["+paths+"]}}]}]"), ", "))
}

func mtls(name, mode string, more ...string) string {
	return object("PeerAuthentication", name, strings.Join(append(more, "mtls: {mode: "+mode+"}"), ", "))
}

func meshConfig(key, text string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: istio, namespace: istio-system}, data: {%s: %q}}\n", key, text)
}

func selects(labels string) string { return "selector: {matchLabels: {" + labels + "}}" }

// folderPlane serves files, which it is given whole.
type folderPlane struct {
	*plane
	files map[string][]*resource.Object
}

func startFolder(t *testing.T, options Options, text string) folderPlane {
	options.Folder = true
	f := folderPlane{openWith(t, options), map[string][]*resource.Object{}}
	update := f.change("base.yaml", service)
	update.Upserts = append(update.Upserts, f.change("subject.yaml", text).Upserts...)
	f.Update(update)
	f.connect()
	return f
}

func (f folderPlane) change(name, text string) (update resource.Update) {
	objects, _ := resource.Parse(name, []byte(text), resource.Options{Namespace: "shop", Strict: true})
	defined := map[finding.Ref]bool{}
	for _, o := range objects {
		defined[o.Ref] = true
	}
	for _, o := range f.files[name] {
		if !defined[o.Ref] {
			update.Deletes = append(update.Deletes, o.Ref)
		}
	}
	update.Upserts, f.files[name] = objects, objects
	return update
}

func (f folderPlane) write(name, text string) {
	f.Update(f.change(name, text))
	synctest.Wait()
}

func (f folderPlane) remove(name string) {
	update := f.change(name, "")
	update.Lost = update.Deletes
	f.Update(update)
	synctest.Wait()
}

// expectHeld checks each hold's name and reason, and that every other object is in effect as it is written.
func (f folderPlane) expectHeld(want string) {
	f.t.Helper()
	var got []string
	for _, h := range f.Holds() {
		got = append(got, h.Object.Name+" "+string(h.Reason))
		if len(h.Findings) == 0 || h.Findings[0].Line == 0 {
			f.t.Errorf("the hold on %s names no line: %v", h.Object, h.Findings)
		}
	}
	if slices.Sort(got); strings.Join(got, ", ") != want {
		f.t.Errorf("held are %q, want %q", got, want)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for ref, t := range f.tracks {
		if inEffect := f.engine.Object(ref); inEffect != t.effect || t.hold == nil && inEffect != t.wanted {
			f.t.Errorf("%s is not in effect as rollout says", ref)
		}
	}
}

func endGrace() {
	time.Sleep(DefaultGrace)
	synctest.Wait()
}
