package rollout

import (
	"strings"
	"testing"
	"testing/synctest"

	"telltale/internal/base/finding"
	"telltale/internal/envoy/compiled"
	"telltale/internal/model/resource"
)

const brokenDocument = "\n---\nkind: ["

func TestAHalfReadableFileStaysAsItWasSavedUntilItParses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		state := t.TempDir()
		start(t, state, service, policy("ALLOW", "/narrow")).stop()
		half := policy("ALLOW", "/broad") + "\n---\n" + subsets("", "v1") + brokenDocument
		start(t, state, service, half).stop()
		p := start(t, state, service, half).connect()
		if !p.Ready() {
			t.Error("not ready although the file's objects were saved")
		}
		p.apply(half + "[")
		p.expect(compiled.Listener, "/narrow", "!/broad")
		p.expect(compiled.Cluster, "!|v1|")

		p.apply() // the source has nothing new to say of the documents that it had read
		p.expect(compiled.Listener, "/broad")
		p.expect(compiled.Cluster, "|v1|")
	})
}

func TestRestartsDoNotMakeAFileThatNeverParsedGood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		state := t.TempDir()
		for _, text := range []string{policy("ALLOW", "/a") + brokenDocument, policy("ALLOW", "/a") + brokenDocument, policy("ALLOW", "[")} {
			p := start(t, state, service, text)
			if p.Ready() || p.Saving() {
				t.Errorf("ready is %v and saving %v, with a file that has never parsed", p.Ready(), p.Saving())
			}
			p.stop()
		}
	})
}

func TestAStartThatCannotReadTheFolderForgetsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		state := t.TempDir()
		start(t, state, service, policy("DENY", "/admin")).stop()
		start(t, state, "# elsewhere.yaml"+brokenDocument).stop()
		start(t, state, service, policy("DENNY", "/admin")).expectHolds("AuthorizationPolicy invalid last-good")
	})
}

func TestAPolicyThatMovedIntoABrokenFileOutlivesARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		state := t.TempDir()
		start(t, state, service, policy("DENY", "/admin"), subsets("", "v1")).stop()
		p := open(t, state)
		p.mentions = func(file string) func(finding.Ref) bool {
			return func(ref finding.Ref) bool { return file == "service.yaml" && ref.Kind == resource.AuthorizationPolicy }
		}
		p.apply(service + "\n---\n" + strings.TrimSuffix(policy("DENY", "/admin"), "}\n"))
		p.connect().expect(compiled.Listener, "/admin")
		if p.expect(compiled.Cluster, "!|v1|"); !p.Ready() {
			t.Error("not ready")
		}
		p.apply(service)
		p.expect(compiled.Listener, "!/admin")
	})
}
