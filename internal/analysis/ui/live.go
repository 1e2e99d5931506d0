package ui

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"telltale/internal/analysis/graph"
	"telltale/internal/analysis/trace"
	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/compiler/engine"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// Path is where a server has the page.
const Path = "/ui/"

// The headers of the graph's route.
const (
	// revisionHeader changes whenever an object or a finding does, even if the picture stays the same. A trace is then out of date.
	revisionHeader = "Telltale-Revision"
	// behindHeader is set if the picture or its findings are yet to catch up with an edit.
	behindHeader = "Telltale-Behind"
)

const (
	// After a drawing, the next waits this many times as long as that took, up to longestRest.
	restFactor, longestRest = 10, 10 * time.Second
	// A drawing that nobody has asked for in this long is dropped.
	keptFor     = time.Minute
	largestForm = 64 << 10
)

// Source is a running server, as the page sees it.
type Source struct {
	// Objects are those in effect, in a stable order. An unchanged object keeps its pointer.
	Objects  func() []*resource.Object
	Findings func() []finding.Finding
	// Held returns the findings about held edits. Findings includes them.
	Held func() []finding.Finding
	// Checking reports whether the findings are yet to catch up with an edit.
	Checking func() bool
	Options  mesh.Options
}

// live serves the page's data. It does nothing until it is asked, and draws on an engine of its own so that no push waits for it.
type live struct {
	source Source
	// tracing admits one trace at a time, since each compiles proxies anew.
	tracing chan struct{}

	mu     sync.Mutex
	latest *drawing
	// seen is the latest input, which may be newer than the drawing. revision names it.
	seen     input
	revision string
	expiry   *time.Timer
}

// input is what a graph is drawn from.
type input struct {
	objects        []*resource.Object
	findings, held []finding.Finding
}

func (in input) equal(other input) bool {
	return slices.Equal(in.objects, other.objects) && reflect.DeepEqual(in.findings, other.findings) && reflect.DeepEqual(in.held, other.held)
}

// drawing is a graph as it is served.
type drawing struct {
	input
	json       []byte
	etag       string
	restsUntil time.Time
}

// Register adds the page and its routes. The page also reads /debug/status, for the proxies and for all that is wrong.
// The caller must restrict who may ask.
func Register(routes *http.ServeMux, source Source) {
	l := &live{source: source, tracing: make(chan struct{}, 1)}
	routes.Handle("GET /{$}", http.RedirectHandler(Path, http.StatusFound))
	routes.HandleFunc("GET "+Path+"{$}", servePage)
	routes.HandleFunc("GET "+Path+"graph", l.serveGraph)
	routes.HandleFunc("POST "+Path+"trace", l.serveTrace)
}

func setHeaders(w http.ResponseWriter, contentType string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
}

func servePage(w http.ResponseWriter, _ *http.Request) {
	setHeaders(w, "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", livePage().policy+"; frame-ancestors 'none'")
	_, _ = io.WriteString(w, livePage().before+"null"+livePage().after) // a caller that has gone needs no answer
}

func (l *live) serveGraph(w http.ResponseWriter, r *http.Request) {
	checking := l.source.Checking() // asked first, so that the findings that are read next are at least as new
	now, err := l.current()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	setHeaders(w, "application/json")
	w.Header().Set("ETag", now.drawing.etag)
	w.Header().Set(revisionHeader, now.revision)
	if now.redrawPending || checking {
		w.Header().Set(behindHeader, "true")
	}
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(now.drawing.json))
}

// snapshot is the latest drawing, and how it stands to the objects in effect.
type snapshot struct {
	drawing       *drawing
	revision      string
	redrawPending bool
}

// current draws again only if something has changed, and then once for all viewers.
func (l *live) current() (snapshot, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.expiry == nil {
		l.expiry = time.AfterFunc(keptFor, l.forget)
	}
	l.expiry.Reset(keptFor)
	in := input{objects: l.source.Objects(), findings: l.source.Findings(), held: l.source.Held()}
	if l.revision == "" || !in.equal(l.seen) {
		l.seen, l.revision = in, rand.Text() // a counter would repeat itself after a restart
	}
	if l.latest != nil {
		if same := in.equal(l.latest.input); same || time.Now().Before(l.latest.restsUntil) {
			return snapshot{drawing: l.latest, revision: l.revision, redrawPending: !same}, nil
		}
	}
	var err error
	l.latest, err = draw(in, l.source.Options)
	return snapshot{drawing: l.latest, revision: l.revision}, err
}

func draw(in input, options mesh.Options) (*drawing, error) {
	d, start := &drawing{input: in}, time.Now()
	var err error
	engine.Load(in.objects, options).Read(func(c *memo.Ctx) { d.json, err = json.Marshal(graph.Build(c, in.findings, in.held)) })
	if err != nil {
		return nil, err
	}
	d.etag = fmt.Sprintf(`"%x"`, sha256.Sum256(d.json))
	d.restsUntil = time.Now().Add(min(restFactor*time.Since(start), longestRest))
	return d, nil
}

func (l *live) forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.latest, l.seen = nil, input{}
}

func (l *live) serveTrace(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, largestForm)
	if err := r.ParseForm(); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	select {
	case l.tracing <- struct{}{}:
		defer func() { <-l.tracing }()
	case <-r.Context().Done():
		http.Error(w, "the control plane is shutting down", http.StatusServiceUnavailable)
		return
	}
	var result trace.Result
	var err error
	engine.Load(l.source.Objects(), l.source.Options).Read(func(c *memo.Ctx) {
		tracer := trace.New(c)
		if result, err = tracer.Trace(traceRequest(r)); err == nil {
			tracer.NameErrors(&result, l.source.Findings())
		}
	})
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	setHeaders(w, "application/json")
	_ = json.NewEncoder(w).Encode(result) // a caller that has gone needs no answer
}

func traceRequest(r *http.Request) trace.Request {
	field := func(name string) string { return strings.TrimSpace(r.PostFormValue(name)) }
	request := trace.Request{
		From: field("from"), Method: field("method"), URL: field("url"), Claims: field("claims"),
		Address: field("address"), SourceIP: field("sourceIP"), ClientCert: field("clientCert"),
	}
	for line := range strings.Lines(field("headers")) {
		if line = strings.TrimSpace(line); line != "" {
			request.Headers = append(request.Headers, line)
		}
	}
	return request
}
