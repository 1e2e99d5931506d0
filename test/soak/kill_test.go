package soak

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"telltale/internal/control/debugapi"
	"telltale/internal/control/health"
	"telltale/test/testbed"
)

// fault is a file that is broken for one kill, and then mended.
type fault struct{ name, file, broken, mended string }

var latePatch = strings.Replace(guardPatch, "INSERT_BEFORE", "INSERT_AFTER", 1)

var faults = []fault{
	{name: "nothing broken"},
	{"a patch that Envoy would refuse", "patch.yaml", latePatch, guardPatch},
	{"an invalid policy", "policy.yaml", strings.Replace(guardPolicy, "DENY", "DENI", 1), guardPolicy},
	{"a policy that does not parse", "policy.yaml", guardPolicy + "  - {to: [", guardPolicy},
	{"a patch that was never good", "new-patch.yaml", strings.ReplaceAll(latePatch, "name: guard", "name: never-good"), ""},
}

func (s *shop) testKills(t *testing.T) {
	requests := ask(t, s.delta, s.sotw)
	forbidden := traffic{
		testbed.StartLoad(t, 1, 2**pause, s.delta.Expect(http.StatusForbidden, webURL+"/admin")),
		testbed.StartLoad(t, 1, 2**pause, s.delta.Expect(http.StatusUnauthorized, webURL+"/private")),
	}
	for i := range *kills {
		s.crashDuringRollout(t, faults[i%len(faults)])
	}
	trial := fmt.Sprintf("%d kills", *kills)
	figure("%s: the state folder opened each time", trial) // or crashDuringRollout would have ended the test
	requests.stopClean(t, trial, requestsFailed)
	forbidden.stopClean(t, trial, "forbidden requests were not refused")
}

// crashDuringRollout puts the fault, the kill and the start at random places among the edits of a roll-out.
func (s *shop) crashDuringRollout(t *testing.T, f fault) {
	steps := s.nextRelease()
	insert := func(from int, step func()) int {
		at := from + s.random.IntN(len(steps)-from+1)
		steps = slices.Insert(steps, at, step)
		return at
	}
	if f.file != "" {
		insert(0, func() { s.Write(f.file, f.broken) })
	}
	insert(insert(0, s.Serve.Kill)+1, func() {
		s.StartServe()
		s.WaitReady()
	})
	s.perform(steps)
	s.awaitRelease(t)
	if f.file != "" {
		s.awaitReport(t, f)
		s.dawdle(longestGap)
		s.Write(f.file, f.mended)
	}
	s.sync(t, shopProxies)
}

// awaitReport waits until every proxy is back and serve has named the broken file.
func (s *shop) awaitReport(t *testing.T, f fault) {
	t.Helper()
	testbed.Eventually(t, func() error {
		page, err := s.Get(debugapi.StatusPath)
		if err != nil {
			return err
		}
		var status health.Status
		testbed.Must(t, json.Unmarshal([]byte(page), &status))
		if len(status.Proxies) < shopProxies || !strings.Contains(page, "/"+f.file) {
			return fmt.Errorf("a proxy is missing, or %s is not reported: %s", f.file, page)
		}
		return nil
	})
}

// This comes last, since it ends the state-of-the-world proxy, which is sent everything.
func (s *shop) testNothingIsResent(t *testing.T) {
	const emptyResponse = 110 // bytes at most: a type URL, a version and a nonce
	s.sotw.Agent.Kill()
	requests := ask(t, s.delta)
	for _, f := range faults[:min(*kills/2, len(faults))] {
		if f.file != "" {
			s.Write(f.file, f.broken)
		}
		s.Restart()
		if f.file != "" {
			s.Serve.WaitForLog(f.file)
			s.Write(f.file, f.mended)
		}
		s.sync(t, shopProxies-1)
		var total float64
		for _, typ := range []string{"cds", "eds", "lds", "rds"} {
			responses, size := s.Metric(`pilot_xds_pushes{type="`+typ+`"}`), s.Metric(`telltale_xds_sent_bytes_total{type="`+typ+`"}`)
			if total += size; responses > shopProxies-1 || size > responses*emptyResponse {
				t.Errorf("with %s, %v responses of %s had %v bytes", f.name, responses, typ, size)
			}
		}
		figure("a restart with %s: %v bytes sent to %d delta proxies", f.name, total, shopProxies-1)
	}
	requests.stopClean(t, "those restarts", requestsFailed)
}
