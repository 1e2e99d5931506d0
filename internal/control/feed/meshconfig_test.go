package feed

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"telltale/internal/compiler/engine"
	"telltale/internal/control/rollout"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/internal/source/files"
)

func TestAMeshConfigFileIsReplacedOnlyBySettings(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir, state, file := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "mesh.yaml")
	must(os.WriteFile(filepath.Join(dir, "shop.yaml"), []byte("{apiVersion: v1, kind: Namespace, metadata: {name: shop}}"), 0o644))
	var f *Feed
	stop := func() {}
	defer func() { stop() }()
	restart := func() {
		stop()
		source, err := WithMeshConfig(files.NewFolder(dir, resource.Options{}), file)
		must(err)
		f, err = Open(engine.New(mesh.Options{}), Options{
			Source: source, Rollout: rollout.Options{StateDir: state, Grace: time.Hour},
			OnEdit: func([]*resource.Object) {}, Log: slog.New(slog.DiscardHandler),
		})
		must(err)
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { _ = f.Run(ctx) })
		stop = func() { cancel(); running.Wait() }
		<-f.Ready()
	}
	for _, step := range []struct {
		text, inForce  string
		restarts, held bool
	}{
		{text: "", restarts: true},
		{text: "accessLogFile: /a", inForce: "/a"},
		{text: "404: Not Found", inForce: "/a", held: true},
		{text: "", restarts: true, inForce: "/a", held: true},
		{text: "accessLogFile: /b", restarts: true, inForce: "/b"},
		{text: "{}"},
	} {
		must(os.WriteFile(file, []byte(step.text), 0o644))
		if step.restarts {
			restart()
		}
		must(f.CatchUp(t.Context()))
		inForce, holds := resource.MeshConfig(f.Rollout.LastGood(resource.MeshConfigRef)).GetAccessLogFile(), f.Rollout.Holds()
		if inForce != step.inForce || (len(holds) > 0) != step.held || step.held && !holds[0].Until.IsZero() {
			t.Fatalf("after %+v, %q is in force, and the holds are %v", step, inForce, holds)
		}
	}
}
