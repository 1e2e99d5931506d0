package files

import (
	"os"
	"strings"
	"testing"

	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
)

// inForce is a Past that never lets an object go.
type inForce map[finding.Ref]*resource.Object

func pastOf(file, text string) inForce {
	past := inForce{}
	objects, _ := resource.Parse(file, []byte(text), resource.Options{})
	for _, o := range objects {
		past[o.Ref] = o
	}
	return past
}

func (p inForce) LastGood(ref finding.Ref) *resource.Object { return p[ref] }

func (p inForce) Files() map[string][]finding.Ref {
	files := map[string][]finding.Ref{}
	for ref, o := range p {
		files[o.File()] = append(files[o.File()], ref)
	}
	return files
}

func TestAFileThatBreaksAfterItWasCutShortKeepsWhatIsStillInForce(t *testing.T) {
	w := newWatched(t)
	w.past = pastOf(w.path("a.yaml"), manifests("a=1"))
	w.write("a.yaml", "# generated\n"+manifests("a=1"))
	w.start(brief)
	for _, broken := range []string{"404: Not Found", "", "a: ["} {
		w.replace("a.yaml", "# generated\n")
		w.await("")
		w.replace("a.yaml", broken)
		w.await("a=1 unreadable")
	}
}

func TestALinkThatLeadsNowhereAtStartKeepsItsObjects(t *testing.T) {
	w := newWatched(t)
	w.past = pastOf(w.path("a.yaml"), manifests("a=1"))
	w.must(os.Symlink("target.txt", w.path("a.yaml")))
	w.start(brief)
	w.rescan()
	w.await("a=1 unreadable")
	w.replace("target.txt", manifests("b=1"))
	w.rescan()
	w.await("b=1")
}

func TestABrokenFileDoesNotKeepAnObjectWithALikeName(t *testing.T) {
	w := newWatched(t)
	w.write("old.yaml", manifests("web-1=1 cart=1"))
	w.start(brief)
	w.replace("longer.yaml", manifests("web-10=1")+" : [")
	w.replace("elsewhere.yaml", strings.Replace(manifests("cart=1"), "name:", "namespace: other, name:", 1)+" : [")
	w.must(os.Remove(w.path("old.yaml")))
	w.await(" unreadable unreadable")
}

func TestAnEditOfAPolicyThatAnotherFileOverridesIsAnError(t *testing.T) {
	policy := func(version string) string {
		return "{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {name: p, labels: {v: '" + version + "'}}, spec: {}}"
	}
	w := newWatched(t)
	w.write("a.yaml", policy("1"))
	w.write("b.yaml", policy("2"))
	w.start(brief)
	w.await("p=2")
	w.replace("b.yaml", policy("3"))
	w.await("p=3")
	w.replace("a.yaml", policy("4"))
	w.await("p=3 unreadable")
	w.must(os.Remove(w.path("b.yaml")))
	w.await("p=4")
}
