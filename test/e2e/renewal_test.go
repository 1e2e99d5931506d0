package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"telltale/test/testbed"
)

func TestACARenewedInPlaceLosesNoRequest(t *testing.T) {
	t.Parallel()
	dir, root := t.TempDir(), testbed.NewCA(t, nil, "corp root", time.Hour)
	testbed.NewCA(t, root, "first", time.Hour).Write(t, dir)
	m := ledgerMesh(t, "--ca-dir", dir, "--cert-lifetime", briefLifetime)
	m.Write("connections.yaml", freshConnections)
	start := func(name string, args ...string) *testbed.Workload {
		w := m.Add(testbed.WorkloadOptions{Name: name, Args: args})
		w.TokenFile = m.Token("default", name, "--ca-dir", dir)
		w.StartAgent()
		return w
	}
	certs := t.TempDir()
	till, ledger := start("till", "--cert-dir", certs), start("ledger")
	ledger.EchoHTTP(8080)
	till.WaitReady()
	ledger.WaitReady()
	m.Wait()
	testbed.Eventually(t, till.Expect(http.StatusOK, ledgerURL))
	load := testbed.StartLoad(t, 1, 50*time.Millisecond, till.Expect(http.StatusOK, ledgerURL))
	defer load.StopClean(t)

	second := testbed.NewCA(t, root, "second", time.Hour)
	testbed.WriteFile(t, filepath.Join(dir, "ca-cert.pem"), second.Cert)
	awaitStatus(t, m, "cannot be used, so the one read before still signs: .*private key does not match")
	second.Write(t, dir)
	m.Serve.WaitForLog(`subject="CN=second"`)
	m.Serve.WaitForLog("the CA is in order again")
	m.Wait()

	// The new root has the old one's name, as when the same commands are run again.
	next := testbed.NewCA(t, testbed.NewCA(t, nil, "corp root", time.Hour), "third", time.Hour)
	next.Write(t, dir)
	m.Serve.WaitForLog("the CA has a new root")
	m.Restart()
	late := start("late") // its token has only the new root
	late.WaitReady()
	testbed.Eventually(t, late.Expect(http.StatusOK, ledgerURL))
	m.Serve.WaitForLog(`subject="CN=third"`)
	m.Serve.WaitForLog("a root is no longer trusted")
	till.Agent.Eventually(func() error {
		roots, err := os.ReadFile(filepath.Join(certs, "root-cert.pem"))
		if err == nil && string(roots) != next.Root {
			return errors.New("the till does not trust the new root alone")
		}
		return err
	})
	testbed.Must(t, errors.Join(till.Expect(http.StatusOK, ledgerURL)(), late.Expect(http.StatusOK, ledgerURL)()))
}

func TestServeFollowsItsOtherFiles(t *testing.T) {
	t.Parallel()
	const first, second = "the-first-debug-token", "the-second-debug-token"
	config, token := filepath.Join(t.TempDir(), "mesh.yaml"), filepath.Join(t.TempDir(), "token")
	testbed.WriteFile(t, config, "connectTimeout: 11s")
	testbed.WriteFile(t, token, first)
	s := testbed.NewServe(t, "--mesh-config", config, "--debug-token-file", token)
	s.Start()
	dumpHas := func(token, text string) error {
		// With a Host that is not loopback, the token is needed.
		reply, err := testbed.Send(testbed.NewClient(), http.MethodGet, "http://"+s.HTTPAddr+"/debug/dump",
			"Host: mesh.example", "Authorization: Bearer "+token)
		if err == nil && !strings.Contains(reply.Body, text) {
			err = fmt.Errorf("there is no %q in: %.500s", text, reply.Body)
		}
		return err
	}
	testbed.Must(t, dumpHas(first, "connectTimeout: 11s"))
	testbed.WriteFile(t, token, second)
	testbed.Must(t, dumpHas(first, "needs the token"))
	testbed.WriteFile(t, config, "connectTimeout: 12s")
	testbed.Eventually(t, func() error { return dumpHas(second, "connectTimeout: 12s") })

	testbed.WriteFile(t, config, "")
	if output, code := s.Ask("wait"); code != 1 || !strings.Contains(output, "the mesh config is gone") {
		t.Errorf("with the file emptied, wait exited with %d: %s", code, output)
	}
	testbed.Must(t, dumpHas(second, "connectTimeout: 12s"))
	testbed.WriteFile(t, config, "connectTimeout: 13s")
	s.Sync(0)
	testbed.Must(t, dumpHas(second, "connectTimeout: 13s"))
}
