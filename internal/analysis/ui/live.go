package ui

import (
	"bytes"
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
	// Held are those of the findings that are about edits that are not in effect.
	Held    func() []finding.Finding
	Options mesh.Options
}

// live does nothing until it is asked, and works on an engine of its own, so no push waits for it.
type live struct {
	source Source
	// tracing admits one trace at a time, since each compiles proxies anew.
	tracing chan struct{}

	mu     sync.Mutex
	latest *drawing
	expiry *time.Timer
}

// drawing is a graph as it is served, and what it was drawn from.
type drawing struct {
	objects        []*resource.Object
	findings, held []finding.Finding
	json           []byte
	etag           string
	restsUntil     time.Time
}

func (d *drawing) sameInput(other *drawing) bool {
	return slices.Equal(d.objects, other.objects) && reflect.DeepEqual(d.findings, other.findings) && reflect.DeepEqual(d.held, other.held)
}

// Register adds the page and its routes. The page also reads /debug/status. Who may ask is the caller's business.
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
	d, err := l.current()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	setHeaders(w, "application/json")
	w.Header().Set("ETag", d.etag)
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(d.json))
}

// current draws again only if something has changed, and however many are looking, only once.
func (l *live) current() (*drawing, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.expiry == nil {
		l.expiry = time.AfterFunc(keptFor, l.forget)
	}
	l.expiry.Reset(keptFor)
	start := time.Now()
	if l.latest != nil && start.Before(l.latest.restsUntil) {
		return l.latest, nil
	}
	d := &drawing{objects: l.source.Objects(), findings: l.source.Findings(), held: l.source.Held()}
	if l.latest != nil && d.sameInput(l.latest) {
		return l.latest, nil
	}
	var err error
	engine.Load(d.objects, l.source.Options).Read(func(c *memo.Ctx) {
		d.json, err = json.Marshal(graph.Build(c, d.findings, d.held))
	})
	if err != nil {
		return nil, err
	}
	d.etag = fmt.Sprintf(`"%x"`, sha256.Sum256(d.json))
	d.restsUntil = time.Now().Add(min(restFactor*time.Since(start), longestRest))
	l.latest = d
	return d, nil
}

func (l *live) forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.latest = nil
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
	engine.Load(l.source.Objects(), l.source.Options).Read(func(c *memo.Ctx) { result, err = trace.Run(c, traceRequest(r)) })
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
