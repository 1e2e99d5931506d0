package rollout

import (
	"maps"
	"time"

	"telltale/internal/model/resource"
)

const pluginPoll = 100 * time.Millisecond

// unloadedPlugin is a plugin that may be a guard, and that the proxies are not yet known to run.
// Only they can tell whether its module loads.
type unloadedPlugin struct {
	failed bool
	// notBefore is when the proxies can first be taken at their word.
	notBefore time.Time
}

func (r *Rollout) needsLoading(o *resource.Object) bool {
	return r.options.PluginProgress != nil && o != nil && o.Kind == resource.WasmPlugin && isGuard(o)
}

func (r *Rollout) expectLoad(t *track, notBefore time.Time) {
	if r.needsLoading(t.good) {
		r.unloaded[t] = unloadedPlugin{notBefore: notBefore}
	}
}

// followPlugins asks after the plugins that are not yet loaded, and returns when to ask again.
func (r *Rollout) followPlugins(now time.Time) (next time.Time) {
	r.mu.Lock()
	asked := maps.Clone(r.unloaded)
	r.mu.Unlock()
	type progress struct{ pending, rejected bool }
	answers := map[*track]progress{}
	for t := range asked {
		pending, rejected := r.options.PluginProgress(t.ref) // unlocked, since a stream may be waiting for an edit to end
		answers[t] = progress{pending, rejected}
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	changed := false
	for t, answer := range answers {
		switch plugin := r.unloaded[t]; {
		case plugin != asked[t]: // it was edited meanwhile
		case t.good == nil, !answer.pending && !answer.rejected && !now.Before(plugin.notBefore):
			delete(r.unloaded, t)
			changed = true
		case answer.rejected && !plugin.failed:
			r.unloaded[t], changed = unloadedPlugin{true, plugin.notBefore}, true
		}
	}
	if changed {
		r.settle(r.deferredTracks(), now, nil)
	}
	if len(r.unloaded) == 0 {
		return time.Time{}
	}
	return now.Add(pluginPoll)
}
