package kube

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"telltale/internal/base/beat"
	"telltale/internal/base/finding"
	"telltale/internal/base/retry"
	"telltale/internal/model/resource"
)

// crdPoll is how often a kind whose CRD is missing is looked for.
const crdPoll = 3 * time.Second

// Pauses stay shorter than client-go's 30 s, since until a watch is back, endpoints are stale.
const firstRetry, lastRetry = 400 * time.Millisecond, 6 * time.Second

// reflectorRetries are the same pauses in the form that client-go takes, whose jitter adds up to as much again.
func reflectorRetries() *wait.Backoff {
	return &wait.Backoff{Duration: firstRetry / 2, Factor: 2, Jitter: 1, Cap: lastRetry / 2, Steps: math.MaxInt32}
}

// kindWatch follows one kind. It is its reflector's store, so no second copy of an object is kept.
type kindWatch struct {
	source  *Source
	kind    string
	example runtime.Object
	builtIn endpoint // zero for custom resources

	installed bool // its CRD, when run last looked

	// Guarded by the source's mu, and written by run alone.
	objects map[finding.Ref]Live // by the name that the cluster knows
	cursor  uint64               // all changes up to this revision are in objects
	synced  bool
	failing bool
}

func (w *kindWatch) run(ctx context.Context) {
	ctx = logr.NewContext(ctx, logr.Discard()) // note does the logging
	for pauses := retry.NewBackoff(firstRetry, lastRetry); ctx.Err() == nil; {
		started := time.Now()
		found, err := w.follow(ctx)
		if !found && err == nil {
			beat.Wait(ctx, crdPoll)
			continue
		}
		w.note(ctx, err)
		if time.Since(started) > time.Minute {
			pauses.Reset()
		}
		retry.Sleep(ctx, pauses.Next())
	}
}

// follow lists and then watches, until the watch cannot be resumed.
func (w *kindWatch) follow(ctx context.Context) (found bool, err error) {
	from := w.builtIn
	if from.list == nil {
		if w.synced && !w.installed && w.source.client.stillLacksGroup(ctx, w.kind) { // one request in place of one for each version
			w.note(ctx, nil)
			return false, nil
		}
		at, found, err := w.source.client.Locate(ctx, w.kind)
		if err != nil {
			return false, err
		}
		if !found {
			w.note(ctx, nil)
			if !w.synced {
				w.source.options.Log.Log(ctx, missingCRDLevel(w.kind), "the CRD is not installed; it will be picked up when it is", "kind", w.kind)
			} else if w.installed {
				w.source.options.Log.Error("the CRD has been removed, and every object of its kind with it", "kind", w.kind)
			}
			w.installed = false
			return false, w.Replace(nil, "")
		}
		w.installed = true
		from = endpointOf(w.source.client.Dynamic.Resource(at))
	}
	reflector := cache.NewReflectorWithOptions(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
			// Not from a cache, which on another API server may be older than what is being served.
			o.FieldSelector, o.ResourceVersion = fieldSelectors[w.kind], ""
			return from.list(ctx, o)
		},
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			o.FieldSelector = fieldSelectors[w.kind]
			events, err := from.watch(withObserver(ctx, func(err error) { w.note(ctx, err) }), o)
			if err != nil && !apierrors.IsInvalid(err) { // as an API server that cannot stream a list says
				w.note(ctx, err)
			}
			return events, err
		},
	}, w.example, w, cache.ReflectorOptions{Name: w.kind, Backoff: reflectorRetries()})
	return true, reflector.ListAndWatchWithContext(ctx)
}

// missingCRDLevel is lower for the Gateway API, which many clusters do without.
func missingCRDLevel(kind string) slog.Level {
	if slices.Contains(resource.GatewayAPIKinds, kind) {
		return slog.LevelInfo
	}
	return slog.LevelWarn
}

// note logs when the first kind becomes unreachable, and when the last is back. A refusal is logged for each kind.
func (w *kindWatch) note(ctx context.Context, err error) {
	w.source.mu.Lock()
	defer w.source.mu.Unlock()
	if ctx.Err() != nil || w.failing == (err != nil) {
		return
	}
	w.failing = err != nil
	switch log, failing := w.source.options.Log, len(w.source.unreachable()); {
	case w.failing && failing == 1, apierrors.IsForbidden(err):
		log.Error("cannot watch the API server; what was last read stays in force", "kind", w.kind, "error", err)
	case failing == 0:
		log.Info("watching the API server again")
	}
}

func (w *kindWatch) ref(item metav1.Object) finding.Ref {
	return finding.Ref{Kind: w.kind, Namespace: shared(item.GetNamespace()), Name: item.GetName()}
}

// read keeps the last version of an object that cannot be read.
func (w *kindWatch) read(item metav1.Object) Live {
	old := w.objects[w.ref(item)]
	live, err := w.source.options.convert(w.kind, item, old)
	if err != nil {
		w.source.options.Log.Error("cannot read an object", "object", w.ref(item).String(), "error", err)
		live.Object = old.Object
	}
	return live
}

// set needs the source's mu.
func (w *kindWatch) set(ref finding.Ref, live Live, batch *resource.Batch) {
	old := w.objects[ref].Object
	if live.Version != w.objects[ref].Version {
		for follower := range w.source.followers {
			if follower.refs[ref] = true; follower.notify != nil {
				follower.notify(ref)
			}
		}
	}
	if live.Object == nil {
		if delete(w.objects, ref); old != nil {
			batch.Deletes = append(batch.Deletes, old.Ref)
		}
	} else if w.objects[ref] = live; live.Object != old {
		batch.Upserts = append(batch.Upserts, live.Object)
	}
}

func (w *kindWatch) change(ref finding.Ref, live Live) {
	w.source.mu.Lock()
	defer w.source.mu.Unlock()
	var batch resource.Batch
	w.set(ref, live, &batch)
	w.cursor = max(w.cursor, live.Version)
	w.source.publish(batch)
}

// Add is called by the reflector, as are the methods below, with objects of the example's type.
func (w *kindWatch) Add(item any) error { return w.Update(item) }

func (w *kindWatch) Update(item any) error {
	w.change(w.ref(item.(metav1.Object)), w.read(item.(metav1.Object)))
	return nil
}

func (w *kindWatch) Delete(item any) error {
	w.change(w.ref(item.(metav1.Object)), Live{Version: revision(item.(metav1.Object).GetResourceVersion())})
	return nil
}

func (w *kindWatch) Replace(items []any, resourceVersion string) error {
	next := make(map[finding.Ref]Live, len(items))
	for ref := range w.objects {
		next[ref] = Live{}
	}
	for _, item := range items {
		// A copy, since an item points into its list and would keep all of that alive.
		if _, custom := item.(runtime.Unstructured); !custom {
			strip(item.(metav1.Object))
			item = item.(runtime.Object).DeepCopyObject()
		}
		next[w.ref(item.(metav1.Object))] = w.read(item.(metav1.Object))
	}
	w.source.mu.Lock()
	defer w.source.mu.Unlock()
	var batch resource.Batch
	for ref, live := range next {
		w.set(ref, live, &batch)
	}
	w.cursor = revision(resourceVersion)
	if w.source.publish(batch); !w.synced {
		w.synced = true
		w.source.listed()
	}
	return nil
}

func (w *kindWatch) Resync() error { return nil }

// Transformer strips the objects of a streamed list as they come, so the whole of it is never in memory.
func (w *kindWatch) Transformer() cache.TransformFunc {
	return func(item any) (any, error) {
		strip(item.(metav1.Object))
		return item, nil
	}
}

// catchUp compares with a fresh list of names, since a quiet watch does not say how far it has got.
func (w *kindWatch) catchUp(ctx context.Context) error {
	list := &metav1.PartialObjectMetadataList{}
	for _, at := range Resources(w.kind) {
		found, err := w.source.client.Metadata.Resource(at).List(ctx, metav1.ListOptions{FieldSelector: fieldSelectors[w.kind]})
		if err == nil {
			list = found
			break
		} else if !w.source.client.isNotServed(ctx, w.kind, err) {
			return fmt.Errorf("listing %s: %w", at.Resource, err)
		}
	}
	present, newest := make(map[finding.Ref]bool, len(list.Items)), uint64(0)
	for i := range list.Items {
		present[w.ref(&list.Items[i])], newest = true, max(newest, revision(list.Items[i].ResourceVersion))
	}
	listedAt := revision(list.ResourceVersion)
	return wait.PollUntilContextCancel(ctx, 5*time.Millisecond, true, func(context.Context) (bool, error) {
		w.source.mu.Lock()
		defer w.source.mu.Unlock()
		for ref, live := range w.objects {
			if !present[ref] && live.Version <= listedAt {
				return false, nil // its deletion is still to come
			}
		}
		return w.source.unlisted == 0 && w.cursor >= newest, nil
	})
}
