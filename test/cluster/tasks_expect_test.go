package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"telltale/internal/base/lists"
	"telltale/test/testbed"
)

// expect observes until every side shows what is wanted, and the same as the other.
func (r *taskRun) expect(sides []*side, wants string, observe func(*side) []string) {
	for deadline := time.Now().Add(taskPatience); ; time.Sleep(400 * time.Millisecond) {
		seen, faults := make([][]string, len(sides)), make([]error, len(sides))
		var observing sync.WaitGroup
		for i, s := range sides {
			observing.Go(func() {
				outcomes := observe(s)
				seen[i] = slices.Compact(slices.Sorted(slices.Values(outcomes)))
				if err := meets(outcomes, strings.ReplaceAll(wants, "$NODE", r.TestAddress())); err != nil {
					faults[i] = fmt.Errorf("under %s, %w:\n%s", s.name, err, strings.Join(seen[i], "\n"))
				}
			})
		}
		observing.Wait()
		err := errors.Join(faults...)
		if diff := cmp.Diff(strings.Join(seen[0], "\n"), strings.Join(seen[len(seen)-1], "\n")); err == nil && diff != "" {
			err = fmt.Errorf("the two differ (-istio +telltale):\n%s", diff)
		}
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			r.t.Errorf("%s\n%v", r.at, err)
			return
		}
	}
}

var counted = regexp.MustCompile(`^(.*) in (\d+)\.\.(\d+)$`)

// meets checks wants such as "status 200, !> x-secret, from web-v1 in 35..65".
func meets(outcomes []string, wants string) error {
	for want := range strings.SplitSeq(wants, ", ") {
		text, absent := strings.CutPrefix(want, "!")
		least, most := len(outcomes), len(outcomes)
		if match := counted.FindStringSubmatch(want); match != nil {
			text = match[1]
			least, _ = strconv.Atoi(match[2])
			most, _ = strconv.Atoi(match[3])
		} else if absent {
			least, most = 0, 0
		}
		n := len(slices.DeleteFunc(slices.Clone(outcomes), func(outcome string) bool { return !strings.Contains(outcome, text) }))
		if n < least || n > most {
			return fmt.Errorf("%d of %d have %q", n, len(outcomes), text)
		}
	}
	return nil
}

// masks hide what differs between two calls, or two pods, under one control plane.
var masks = []struct {
	pattern *regexp.Regexp
	with    string
}{
	{regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`), "UUID"},
	{regexp.MustCompile(`Cert="[^"]*"`), "Cert"},
	{regexp.MustCompile(`\b[0-9a-f]{16,64}\b`), "HEX"},
	{regexp.MustCompile(`\b10\.244\.0\.([2-9]|\d\d+)\b`), "POD_IP"},
	{regexp.MustCompile(`\b10\.96\.\d+\.\d+\b`), "SERVICE_IP"},
	{regexp.MustCompile(`(_IP|\.\d+):[3-6]\d{4}\b`), "$1:PORT"},
	{regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+Z`), "TIME"},
	{regexp.MustCompile(`(?m)^(< date|< content-length|< x-envoy-upstream-service-time|> x-datadog-\w+-id): .*`), "$1"},
}

func masked(s *side, texts ...string) []string {
	return lists.Map(texts, func(text string) string {
		text = strings.NewReplacer(s.namespace(), "$NS", "-"+s.name, "-$CLASS").Replace(text)
		for _, mask := range masks {
			text = mask.pattern.ReplaceAllString(text, mask.with)
		}
		return text
	})
}

// measures are an access log's sizes and times, and a metric's value.
var measures = regexp.MustCompile(`" \d+ \d+ \d+ (\d+|-) "| \d+$`)

// lastLine returns the last line that matches, of a proxy's log or metrics or of what an application has been sent.
func (r *taskRun) lastLine(s *side, source, workload string, pattern *regexp.Regexp) string {
	pod, all := s.pods[r.expand(s, workload)], ""
	switch source {
	case "heard":
		all = pod.heard()
	case "log":
		options := &corev1.PodLogOptions{Container: "istio-proxy", SinceTime: &r.began}
		log, err := r.Client.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(r.t.Context())
		if all = string(log); err != nil {
			return err.Error()
		}
	case "metric":
		page, err := testbed.Fetch(testbed.NewClient(), "http://"+pod.Status.PodIP+":15020/stats/prometheus")
		if all = page; err != nil {
			return err.Error()
		}
	}
	for _, line := range slices.Backward(strings.Split(all, "\n")) {
		if pattern.MatchString(line) {
			return measures.ReplaceAllString(sortedLabels(line), " N ")
		}
	}
	return "nothing"
}

var metricLabels = regexp.MustCompile(`\{\w+=".*"\}`)

func sortedLabels(line string) string {
	return metricLabels.ReplaceAllStringFunc(line, func(labels string) string {
		return "{" + strings.Join(slices.Sorted(strings.SplitSeq(strings.Trim(labels, "{}"), ",")), ",") + "}"
	})
}

// precheck returns the verdict on Istio's namespace, and the findings that are not about the whole mesh.
func (r *taskRun) precheck(s *side) []string {
	command := r.Command("env", testbed.Binary(r.t), "precheck", "--use-kube", "--in", s.namespace(), "-o", "json")
	output, _ := command.Output() // a namespace that is blocked gives 1
	var report struct {
		Targets []struct {
			Namespaces []struct {
				Verdict  string
				Findings []struct{ Severity, Code, Message string }
			}
		}
	}
	if err := json.Unmarshal(output, &report); err != nil || len(report.Targets) != 1 || len(report.Targets[0].Namespaces) != 1 {
		return []string{fmt.Sprintf("error: %v: %s", err, output)}
	}
	var findings strings.Builder
	for _, f := range report.Targets[0].Namespaces[0].Findings {
		fmt.Fprintf(&findings, "%s %s: %s\n", f.Severity, f.Code, f.Message)
	}
	if findings.Len() > 0 {
		r.t.Logf("precheck:\n%s", &findings)
	}
	return []string{"verdict " + report.Targets[0].Namespaces[0].Verdict + "\n" + findings.String()}
}
