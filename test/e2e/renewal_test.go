package e2e

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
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
	m.Serve.WaitForLog("private key does not match")
	second.Write(t, dir)
	m.Serve.WaitForLog(`subject="CN=second"`)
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
