package trace

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"telltale/internal/base/display"
	"telltale/internal/base/lists"
)

// Expectation is a test of where a request goes, as written in a file.
type Expectation struct {
	Name       string            `json:"name"`
	From       string            `json:"from"`
	Method     string            `json:"method"`
	URL        string            `json:"url"`
	Headers    map[string]string `json:"headers"`
	Claims     map[string]any    `json:"claims"`
	Address    string            `json:"address"`
	SourceIP   string            `json:"sourceIP"`
	ClientCert string            `json:"clientCert"`
	Expect     Expected          `json:"expect"`
}

// Expected must hold of every outcome; or, with Split, gives the share of each kind.
type Expected struct {
	Status *int `json:"status"`
	// To is the workload, as NAME.NAMESPACE, whose application is reached.
	To       string `json:"to"`
	Cluster  string `json:"cluster"`
	Location string `json:"location"`
	// Host, Path and Headers are what the application sees. An empty value means that a header is absent.
	Host    string            `json:"host"`
	Path    string            `json:"path"`
	Headers map[string]string `json:"headers"`
	// Percent is the share of requests of which the rest must hold; 100 if not given.
	Percent *float64   `json:"percent"`
	Split   []Expected `json:"split"`
}

// Title names the test.
func (e Expectation) Title() string {
	return cmp.Or(e.Name, strings.Join(strings.Fields(e.From+" -> "+e.Method+" "+e.URL), " "))
}

// In puts the workloads that are named without a namespace in this one.
func (e Expectation) In(namespace string) Expectation {
	e.From, e.Expect = Qualified(e.From, namespace), e.Expect.in(namespace)
	return e
}

func (x Expected) in(namespace string) Expected {
	if !strings.Contains(x.To, ":") {
		x.To = Qualified(x.To, namespace)
	}
	x.Split = slices.Clone(x.Split)
	for i, part := range x.Split {
		x.Split[i] = part.in(namespace)
	}
	return x
}

// Check traces the request. The failure is empty if it goes as expected, and an error means that the test is malformed.
func (e Expectation) Check(t *Tracer) (failure string, err error) {
	request, err := e.request()
	if err != nil {
		return "", err
	}
	wanted := e.Expect.Split
	if len(wanted) == 0 || e.Expect.String() != "" || e.Expect.Percent != nil {
		wanted = append([]Expected{e.Expect}, wanted...)
	}
	if slices.ContainsFunc(wanted, func(x Expected) bool { return x.String() == "" }) {
		return "", errors.New("expect, and each entry of its split, needs one of status, to, cluster, location, host, path and headers")
	}
	for _, x := range wanted {
		// With a share of 0, a misspelt name would pass.
		if _, err := t.callerNamed(x.To); err != nil && !strings.Contains(x.To, ":") {
			return "", fmt.Errorf("to: no workload is called %q; write NAME.NAMESPACE, or HOST:PORT for a server outside the input", x.To)
		}
		if x.Percent != nil && (*x.Percent < 0 || *x.Percent > 100) {
			return "", errors.New("percent must be from 0 to 100")
		}
	}
	if slices.ContainsFunc(e.Expect.Split, func(x Expected) bool { return x.Split != nil }) {
		return "", errors.New("an entry of a split cannot have a split of its own")
	}
	result, err := t.Trace(request)
	if err != nil {
		return "", err
	}
	const tolerance = 0.5 // so that a third can be written as 33
	var out strings.Builder
	if result.Unjudged() {
		wanted = nil
		out.WriteString("the request cannot be judged\n")
	}
	for _, x := range wanted {
		want, got, slack := 100.0, x.shareOf(result), 1e-4
		if x.Percent != nil && *x.Percent > 0 && *x.Percent < 100 {
			slack = tolerance
		}
		if x.Percent != nil {
			want = *x.Percent
		}
		if math.Abs(want-got) > slack {
			fmt.Fprintf(&out, "expected %s for %s of requests, got %s\n", display.Line(x.String()), Percent(want), Percent(got))
		}
	}
	if out.Len() == 0 {
		return "", nil
	}
	err = WriteText(&out, result)
	return strings.TrimSuffix(out.String(), "\n"), err
}

func (e Expectation) request() (Request, error) {
	r := Request{From: e.From, Method: e.Method, URL: e.URL, Address: e.Address, SourceIP: e.SourceIP, ClientCert: e.ClientCert}
	if e.From == "" || e.URL == "" {
		return r, errors.New("a request needs from and url")
	}
	for _, name := range slices.Sorted(maps.Keys(e.Headers)) {
		r.Headers = append(r.Headers, name+": "+e.Headers[name])
	}
	if e.Claims != nil {
		claims, err := json.Marshal(e.Claims)
		if err != nil {
			return r, fmt.Errorf("claims: %w", err)
		}
		r.Claims = string(claims)
	}
	return r, nil
}

// String lists what is asked for.
func (x Expected) String() string {
	var terms []string
	if x.Status != nil {
		terms = append(terms, fmt.Sprint("status ", *x.Status))
	}
	for _, term := range [][2]string{{"to", x.To}, {"cluster", x.Cluster}, {"location", x.Location}, {"host", x.Host}, {"path", x.Path}} {
		if term[1] != "" {
			terms = append(terms, term[0]+" "+term[1])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(x.Headers)) {
		terms = append(terms, fmt.Sprintf("header %s %q", name, x.Headers[name]))
	}
	return strings.Join(terms, ", ")
}

func (x Expected) shareOf(r Result) (share float64) {
	for _, o := range r.Outcomes {
		if !x.holds(o) {
			continue
		}
		if x.To == "" {
			share += o.Percent
		}
		for _, d := range o.Destinations {
			if d.Workload == x.To {
				share += d.Percent
			}
		}
	}
	return share
}

func (x Expected) holds(o Outcome) bool {
	is := func(want, got string) bool { return want == "" || want == got }
	seen := cmp.Or(o.Received, &Received{})
	needsApplication := x.Status == nil && x.To != "" || len(x.Headers) > 0
	ends := (x.Status == nil || *x.Status == o.Status) && (o.Reached() || !needsApplication)
	hasHeader := func(name string) bool { return seen.Headers[strings.ToLower(name)] == x.Headers[name] }
	arrives := is(x.Host, seen.Host) && is(x.Path, seen.Path) && lists.All(lists.SortedKeys(x.Headers), hasHeader)
	return ends && arrives && is(x.Cluster, o.Cluster) && is(x.Location, o.Location)
}
