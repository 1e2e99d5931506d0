// Package jwks fetches the keys that RequestAuthentications name by URL, and reports them as KeySet objects.
//
// Nothing waits for a fetch: until the first one succeeds there is no object, and so tokens are
// refused. After that the last good keys stay in force, whatever the server does.
package jwks

import (
	"cmp"
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	api "istio.io/api/security/v1beta1"

	"telltale/internal/base/finding"
	"telltale/internal/base/records"
	"telltale/internal/base/retry"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

const defaultTimeout = 5 * time.Second

// Need is a key set that some rule needs.
type Need struct {
	URI     string        // of the keys, or of an OpenID discovery document that leads to them
	Timeout time.Duration // for one fetch; 5 s if zero
}

// Needs returns the key sets that an object needs fetched.
func Needs(o *resource.Object) []Need {
	var needs []Need
	for _, rule := range resource.Spec[*api.RequestAuthentication](o).GetJwtRules() {
		if uri := mesh.KeySetName(rule); uri != "" && !o.Invalid {
			needs = append(needs, Need{uri, rule.GetTimeout().AsDuration()})
		}
	}
	return needs
}

// Options configure a Fetcher. The zero value is ready to use.
type Options struct {
	CAFile  string        // roots to trust beside the system's, as PEM; read at every fetch
	Refresh time.Duration // between good fetches; 20 minutes if zero
	Retry   time.Duration // after a first failure, doubling up to a minute; 1 s if zero
	Cache   records.Store // where the last good keys outlive a restart; nowhere if nil
	Log     *slog.Logger
}

// Fetcher keeps a set of URIs fetched.
type Fetcher struct {
	options Options
	cache   cache
	emit    func(resource.Batch)
	running sync.WaitGroup

	mu      sync.Mutex
	watches map[string]*watch // the latest for each URI, which may be winding down
	closed  bool
}

// watch is the goroutine that looks after one URI.
type watch struct {
	stop context.CancelFunc
	done chan struct{}

	// These are guarded by Fetcher.mu.
	timeout time.Duration
	wanted  bool
	failure error // of the last fetch
}

// Failure returns why the last fetch of a URI failed. It is nil after a good one, and until the first has ended.
func (f *Fetcher) Failure(uri string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if w := f.watches[uri]; w != nil {
		return w.failure
	}
	return nil
}

// New returns a Fetcher that wants nothing yet. It calls emit from goroutines of its own, never
// from Want, and in order for each URI. Emit may call Want, and must return for Close to.
func New(options Options, emit func(resource.Batch)) *Fetcher {
	options.Refresh = cmp.Or(options.Refresh, 20*time.Minute)
	options.Retry = cmp.Or(options.Retry, time.Second)
	options.Log = cmp.Or(options.Log, slog.Default())
	return &Fetcher{options: options, cache: cache{cmp.Or(options.Cache, records.Memory())}, emit: emit, watches: map[string]*watch{}}
}

// Want replaces the set of URIs to keep fetched, and returns at once. Keys that are no longer wanted are deleted.
func (f *Fetcher) Want(needs []Need) {
	timeouts := map[string]time.Duration{}
	for _, need := range needs {
		timeouts[need.URI] = max(timeouts[need.URI], cmp.Or(need.Timeout, defaultTimeout))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return
	}
	for uri, w := range f.watches {
		if _, wanted := timeouts[uri]; !wanted {
			w.wanted = false
			w.stop()
		}
	}
	for uri, timeout := range timeouts {
		if w := f.watches[uri]; w == nil || !w.wanted {
			f.watches[uri] = f.start(uri, w)
		}
		f.watches[uri].timeout = timeout
	}
}

// Close stops all fetching and waits for it. It deletes no keys.
func (f *Fetcher) Close() {
	f.mu.Lock()
	f.closed = true
	for _, w := range f.watches {
		w.stop()
	}
	f.mu.Unlock()
	f.running.Wait()
}

// start waits for the URI's previous watch, so that its deletion cannot overtake the new keys.
func (f *Fetcher) start(uri string, previous *watch) *watch {
	ctx, stop := context.WithCancel(context.Background())
	w := &watch{wanted: true, stop: stop, done: make(chan struct{})}
	f.running.Go(func() {
		defer close(w.done)
		if previous != nil {
			<-previous.done
		}
		emitted := f.keepFresh(ctx, uri, w)
		f.mu.Lock()
		dropped := !w.wanted
		f.mu.Unlock()
		if dropped && emitted {
			f.warn("cannot remove cached JWT keys", uri, f.cache.remove(context.WithoutCancel(ctx), uri))
			f.emit(resource.Batch{Deletes: []finding.Ref{keySetRef(uri)}})
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.watches[uri] == w {
			delete(f.watches, uri)
		}
	})
	return w
}

// keepFresh runs until ctx ends, and reports whether it emitted any keys.
func (f *Fetcher) keepFresh(ctx context.Context, uri string, w *watch) bool {
	var current, cached string
	use := func(keys string) {
		if keys != "" && keys != current {
			current = keys
			f.emit(upsert(uri, keys))
		}
	}
	for pauses := retry.NewBackoff(f.options.Retry, time.Minute); ; {
		var err error
		if current == "" { // again after each failure, since another replica may have had more luck
			cached, err = f.cache.read(ctx, uri)
			f.warn("cannot read cached JWT keys", uri, err)
			use(cached)
		}
		keys, fetchErr := f.fetch(ctx, uri, w)
		if ctx.Err() != nil {
			return current != ""
		}
		f.warn(failure(current), uri, fetchErr)
		if latest := cmp.Or(keys, current); latest != cached {
			if err = f.cache.write(ctx, uri, latest); err == nil {
				cached = latest
			}
			f.warn("cannot cache JWT keys", uri, err)
		}
		use(keys)
		f.mu.Lock()
		w.failure = fetchErr
		f.mu.Unlock()

		pause := f.options.Refresh - rand.N(f.options.Refresh/10+1) // replicas should not all ask at once
		if fetchErr != nil || cached != current {
			pause = min(pause, pauses.Next())
		} else {
			pauses.Reset()
		}
		if !retry.Sleep(ctx, pause) {
			return current != ""
		}
	}
}

func (f *Fetcher) fetch(ctx context.Context, uri string, w *watch) (string, error) {
	f.mu.Lock()
	timeout := w.timeout
	f.mu.Unlock()
	client, err := newClient(f.options.CAFile)
	if err != nil {
		return "", err
	}
	return fetchKeys(ctx, client, uri, timeout)
}

func failure(current string) string {
	if current == "" {
		return "cannot fetch JWT keys; this issuer's tokens are refused"
	}
	return "cannot fetch JWT keys; the last good ones stay in force"
}

func (f *Fetcher) warn(message, uri string, err error) {
	if err != nil {
		f.options.Log.Warn(message, "uri", redacted(uri), "error", err)
	}
}

func keySetRef(uri string) finding.Ref { return finding.Ref{Kind: resource.KeySet, Name: uri} }

func upsert(uri, keys string) resource.Batch {
	return resource.Batch{Upserts: []*resource.Object{{Ref: keySetRef(uri), Spec: &resource.JWKS{JSON: keys}}}}
}
