package meshload

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"telltale/test/testbed"
)

const (
	calledServices = 10
	// The first calls that are timed, which include those ten. Every one is to a service on port 80, whose table is the largest.
	timedServices = 31
	timedEdits    = 10
	// tidyTime lets the agent give back the memory that starting, or a first call, has taken.
	tidyTime = 5 * time.Second
)

// BenchmarkSidecar measures one real Envoy and its agent in a mesh with no Sidecar resource. It makes one run, so it is for -benchtime 1x.
func BenchmarkSidecar(b *testing.B) {
	for _, c := range []struct {
		services int
		onDemand bool
	}{{10, true}, {1000, true}, {1000, false}, {10_000, true}} {
		b.Run(fmt.Sprintf("%d-services/on-demand=%t", c.services, c.onDemand), func(b *testing.B) {
			s := startSidecar(b, Shape{Services: c.services, Pods: 2 * c.services, Namespaces: max(2, c.services/20)}, c.onDemand)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(s.cpu().Seconds(), "CPU-s-to-start")
			time.Sleep(tidyTime)
			first, later := s.timeCalls(0, calledServices)
			time.Sleep(tidyTime)
			agent, envoy := s.status(s.pids[0]), s.status(s.pids[1])
			b.ReportMetric(float64(agent.RssAnon)/(1<<20), "agent-MiB")
			b.ReportMetric(float64(envoy.RssAnon)/(1<<20), "Envoy-MiB")
			b.ReportMetric(float64(agent.VmHWM+envoy.VmHWM)/(1<<20), "peak-RSS-MiB")
			e := new(editor)
			for name, change := range map[string]edit{"route": e.route, "cluster": e.connectionPool, "endpoint": toggleEndpoint} {
				b.ReportMetric(milliseconds(s.costOf(change)), "CPU-ms/"+name+"-edit")
			}
			before, agentBefore := s.cpu(), s.cpuOf(s.pids[0])
			moreFirst, moreLater := s.timeCalls(calledServices, timedServices)
			b.ReportMetric(milliseconds((s.cpu()-before)/(timedServices-calledServices)), "CPU-ms/first-and-later-call")
			b.ReportMetric(milliseconds((s.cpuOf(s.pids[0])-agentBefore)/(timedServices-calledServices)), "agent-CPU-ms/first-call")
			b.ReportMetric(milliseconds(median(append(first, moreFirst...))), "ms/first-call")
			b.ReportMetric(milliseconds(median(append(later, moreLater...))), "ms/later-call")
		})
	}
}

type sidecar struct {
	*testbed.Workload
	b      *testing.B
	plane  *testbed.Mesh
	mesh   *Mesh
	pids   [2]int // the agent and Envoy
	edited *service
}

// The generated pods do not exist, so the calls go to further services, of the same form, that have one real server.
const realService = `---
{apiVersion: v1, kind: Service, metadata: {name: NAME}, spec: {clusterIP: IP, selector: {app: server},
  ports: [{name: http, port: 80, targetPort: 8000}]}}
---
{apiVersion: networking.istio.io/v1, kind: DestinationRule, metadata: {name: NAME}, spec: {host: NAME,
  subsets: [{name: v1, labels: {app: server}}, {name: v2, labels: {app: server}}]}}
---
{apiVersion: networking.istio.io/v1, kind: VirtualService, metadata: {name: NAME}, spec: {hosts: [NAME], http: [{timeout: 10s, route: [
  {weight: 90, destination: {host: NAME, subset: v1}}, {weight: 10, destination: {host: NAME, subset: v2}}]}]}}
`

func startSidecar(b *testing.B, shape Shape, onDemand bool) *sidecar {
	var called strings.Builder
	for i := range timedServices {
		called.WriteString(strings.NewReplacer("NAME", fmt.Sprint("real-", i), " IP", fmt.Sprint(" 10.97.0.", 1+i)).Replace(realService))
	}
	files := map[string]string{"called.yaml": called.String()}
	s := &sidecar{b: b, plane: testbed.NewMesh(b, testbed.MeshOptions{Capture: true, Files: files})}
	s.plane.Serve.Kill()
	var err error
	s.mesh, err = NewMesh(shape, Folder(s.plane.ConfigDir))
	testbed.Must(b, err)
	s.plane.StartServe()
	await(b, func() error {
		_, err := s.plane.Get("/ready")
		return err
	})
	s.join("server", true).EchoHTTP(8000)
	s.Workload = s.join("caller", onDemand)
	s.plane.Wait()
	_, rest, _ := strings.Cut(s.Agent.Log(), " pid=")
	s.pids[0], s.edited = s.Agent.PID(), s.mesh.services[1]
	s.pids[1], err = strconv.Atoi(strings.Fields(rest)[0])
	testbed.Must(b, err)
	return s
}

func (s *sidecar) join(name string, onDemand bool) *testbed.Workload {
	w := s.plane.Add(testbed.WorkloadOptions{
		Name: name, Program: testbed.AgentBinary(s.b),
		Args: []string{"--concurrency", "2"}, Env: []string{"TELLTALE_ON_DEMAND=" + strconv.FormatBool(onDemand)},
	})
	w.StartAgent()
	await(s.b, w.Ready)
	return w
}

// await has more patience than a test, since the largest mesh is slow to load.
func await(b *testing.B, check func() error) {
	for began := time.Now(); check() != nil && time.Since(began) < timeout; {
		time.Sleep(100 * time.Millisecond)
	}
	testbed.Must(b, check())
}

func (s *sidecar) cpu() time.Duration { return s.cpuOf(s.pids[0]) + s.cpuOf(s.pids[1]) }

func (s *sidecar) cpuOf(pid int) time.Duration {
	used, err := CPUTime(pid)
	testbed.Must(s.b, err)
	return used
}

func (s *sidecar) status(pid int) procfs.ProcStatus {
	process, err := procfs.NewProc(pid)
	testbed.Must(s.b, err)
	status, err := process.NewStatus()
	testbed.Must(s.b, err)
	return status
}

// timeCalls calls each service twice, on a new connection each time.
func (s *sidecar) timeCalls(from, to int) (first, later []time.Duration) {
	for i := from; i < to; i++ {
		for _, times := range []*[]time.Duration{&first, &later} {
			began := time.Now()
			testbed.Must(s.b, s.Expect(http.StatusOK, fmt.Sprint("http://10.97.0.", 1+i), fmt.Sprint("Host: real-", i))())
			*times = append(*times, time.Since(began))
		}
	}
	return first, later
}

// costOf returns the median of all the CPU time that the sidecar uses from an edit until it is in effect.
func (s *sidecar) costOf(change edit) time.Duration {
	costs := make([]time.Duration, timedEdits)
	for i := range costs {
		change(s.edited)
		s.edited.documents = nil
		commit, err := s.mesh.stage()
		testbed.Must(s.b, err)
		before := s.cpu()
		testbed.Must(s.b, commit())
		s.plane.Wait()
		costs[i] = s.cpu() - before
	}
	return median(costs)
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
