// Package trustdomain carries a mesh through a change of its trust domain without losing a request.
//
// Proxies accept the old domain and the new from the moment of the edit. The CA signs with the new one
// once every proxy has that config, and the old one is dropped when its last certificate has expired.
// The clock and the memory of this live here; the compiler sees only an object that lists the domains.
package trustdomain

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"telltale/internal/base/beat"
	"telltale/internal/base/records"
	"telltale/internal/model/resource"
)

const (
	stepPause   = time.Second
	stepTimeout = 10 * time.Second
	// A change that has waited this long for some proxy or replica is a fault.
	patience = time.Minute
)

// Options tie a Keeper to a server. All are required.
type Options struct {
	State records.Store
	// Lifetime is the longest that a certificate lasts.
	Lifetime time.Duration
	// Wanted returns the trust domain of the mesh config in effect, or "" until that is known.
	Wanted func() string
	// Proxies returns those connected here. Until the server answers proxies, serving is false.
	Proxies func() (proxies []Proxy, serving bool)
	// Replicas returns the ids of the running replicas. Self is among them once the list can be believed.
	Replicas func() []string
	Self     string
	// Apply puts the history into effect, and returns when it is.
	Apply func(resource.Batch)
	Log   *slog.Logger
}

// Keeper decides which trust domain signs and which are accepted. It is safe for concurrent use.
type Keeper struct {
	Options

	stepping sync.Mutex // held for a whole step, and guards the one below
	watch    proxyWatch

	mu      sync.Mutex // guards the rest
	history history
	domains resource.TrustDomains // as last applied
	fault   error
}

// Open puts the stored history into effect, so that an edit made while the server was down is seen as a change.
func Open(ctx context.Context, options Options) (*Keeper, error) {
	k := &Keeper{Options: options}
	record, err := records.Read(ctx, k.State, recordName)
	if err != nil || record == nil {
		return k, err
	}
	stored, err := k.decode(record)
	if err != nil {
		return nil, err
	}
	k.adopt(stored, time.Now())
	return k, nil
}

func (k *Keeper) decode(record []byte) (history, error) {
	stored, err := records.Decode[history](record, recordVersion)
	if err != nil {
		return stored, fmt.Errorf("%s in %s: %w; remove it to accept only the mesh config's trust domain", recordName, k.State, err)
	}
	return stored, nil
}

// Domains returns the trust domain to sign with, and then all whose certificates may still be valid.
// It must not be called until Wanted is known.
func (k *Keeper) Domains() []string {
	if k.current().Signing == "" {
		k.step(context.Background()) // the first domain is on record before any certificate carries it
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return append([]string{k.history.Signing}, k.domains.InUse...)
}

// Pending reports whether the mesh config has a trust domain that the CA is about to sign with.
func (k *Keeper) Pending() bool {
	signing, wanted := k.current().Signing, k.Wanted()
	return signing != "" && wanted != "" && signing != wanted && k.Fault() == nil
}

// Fault says why a change of trust domain is stuck, or is nil.
func (k *Keeper) Fault() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.fault
}

func (k *Keeper) current() history {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.history
}

// Run follows the mesh config until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	for beat.Wait(ctx, stepPause) {
		k.step(ctx)
	}
}

func (k *Keeper) step(ctx context.Context) {
	k.stepping.Lock()
	defer k.stepping.Unlock()
	wanted, before := k.Wanted(), k.current()
	if wanted == "" {
		return
	}
	if before.Signing == "" {
		before = history{Signing: wanted, Lifetime: k.Lifetime}
	}
	changing := wanted != before.Signing
	if changing && wanted != k.watch.domain {
		k.Log.Info("the trust domain has changed; both are accepted, and the old one signs until every proxy has that config",
			"from", before.Signing, "to", wanted)
	}
	ready := k.watch.observe(wanted, changing, k.Proxies, time.Now())

	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var next history
	err := k.State.Update(ctx, recordName, func(record []byte) (_ []byte, err error) {
		stored := before
		if record != nil {
			if stored, err = k.decode(record); err != nil {
				return nil, err
			}
		}
		next = k.advance(stored, before.Signing, wanted, ready, time.Now())
		return json.Marshal(next)
	})
	if err != nil {
		next = before // nothing is signed that a restart would not know of
	}
	k.adopt(next, time.Now())
	k.setFault(k.stuck(next, wanted, err))
}

// advance returns the next history. signed is the domain that this replica has signed with until now.
func (k *Keeper) advance(stored history, signed, wanted string, ready bool, now time.Time) history {
	next := stored.editable()
	// A certificate may be signed while this step is still being saved.
	lastExpiry := now.Add(max(stored.Lifetime, k.Lifetime) + stepPause)
	if next.Lifetime = k.Lifetime; k.Lifetime < stored.Lifetime {
		next.keepUntil(stored.Signing, lastExpiry) // for those signed before the lifetime was shortened
	}
	if signed != stored.Signing { // another replica has made the switch
		next.keepUntil(signed, lastExpiry)
	}
	delete(next.Accepted, k.Self)
	if ready && wanted != stored.Signing {
		next.Accepted[k.Self] = wanted
		if len(k.unready(next, wanted)) == 0 {
			next.keepUntil(stored.Signing, lastExpiry)
			next.Signing, next.Accepted = wanted, nil
		}
	}
	return next
}

// unready returns the replicas that have not said that their proxies accept the domain.
func (k *Keeper) unready(h history, domain string) []string {
	replicas := k.Replicas()
	if !slices.Contains(replicas, k.Self) {
		return []string{k.Self}
	}
	return slices.DeleteFunc(replicas, func(id string) bool { return h.Accepted[id] == domain })
}

// adopt has proxies accept a domain before the CA may sign with it.
func (k *Keeper) adopt(next history, now time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	domains := next.at(now)
	if !reflect.DeepEqual(domains, k.domains) {
		k.Apply(resource.Batch{Upserts: []*resource.Object{{Ref: resource.TrustDomainHistoryRef, Spec: &domains}}})
	}
	if old := k.history.Signing; old != "" && old != next.Signing {
		k.Log.Info("signing with the new trust domain; the old one is accepted until its certificates have expired",
			"from", old, "to", next.Signing, "until", next.Expiries[old].Format(time.RFC3339))
	}
	for _, domain := range domains.Retired {
		if slices.Contains(k.domains.InUse, domain) {
			k.Log.Info("the old trust domain is no longer accepted; in a policy its name now stands for the new one",
				"from", domain, "to", next.Signing)
		}
	}
	k.history, k.domains = next, domains
}

// stuck returns nil unless a change cannot be saved or has waited too long.
func (k *Keeper) stuck(h history, wanted string, unsaved error) error {
	var cause error
	switch {
	case h.Signing == wanted:
		return nil
	case unsaved != nil:
		cause = fmt.Errorf("the change cannot be saved in %s: %w", k.State, unsaved)
	case time.Since(k.watch.began) < patience:
		return nil
	case len(k.watch.behind) > 0:
		cause = fmt.Errorf("these proxies have not taken the config that accepts it: %s", firstFew(k.watch.behind))
	default:
		cause = fmt.Errorf("the proxies of these replicas may not accept it: %s", firstFew(k.unready(h, wanted)))
	}
	return fmt.Errorf("the CA still signs with the trust domain %s and not %s, because %w", h.Signing, wanted, cause)
}

func firstFew(names []string) string {
	const few = 5
	if len(names) > few {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:few], ", "), len(names)-few)
	}
	return strings.Join(names, ", ")
}

func (k *Keeper) setFault(err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if err != nil && k.fault == nil {
		k.Log.Error(err.Error())
	}
	k.fault = err
}
