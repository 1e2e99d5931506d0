package ca

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"telltale/internal/base/beat"
	"telltale/internal/base/records"
)

const (
	reloadPause   = time.Second
	reloadTimeout = 10 * time.Second
)

// Follow reads the store again every second until ctx ends, and so takes up a CA that is renewed in place.
func (a *Authority) Follow(ctx context.Context) {
	r := reloader{Authority: a, previous: a.keys.Load().latest.material, saved: a.resumed}
	for beat.Wait(ctx, reloadPause) {
		if err := r.step(ctx); ctx.Err() == nil {
			a.setFault(err)
		}
	}
}

// Fault says why the store's CA is not taken up, or why a change of root would not outlive a restart. It is nil if all is well.
func (a *Authority) Fault() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.fault
}

func (a *Authority) setFault(err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case err != nil && a.fault == nil:
		a.options.Log.Error(err.Error())
	case err == nil && a.fault != nil:
		a.options.Log.Info("the CA is in order again", "in", a.options.Store.String())
	}
	a.fault = err
}

// reloader is what Follow remembers between steps.
type reloader struct {
	*Authority
	previous Material // what the store held at the last step
	saved    []byte   // the handover record as last read or written
}

func (r *reloader) step(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, reloadTimeout)
	defer cancel()
	before := r.keys.Load()
	latest, unusable := r.read(ctx, before.latest)
	if unusable != nil {
		latest = before.latest
		unusable = fmt.Errorf("the CA in %s cannot be used, so the one read before still signs: %w", r.options.Store, unusable)
	}
	now := time.Now()
	next := before.advance(latest, r.options.Lifetime, now)
	unsaved := r.save(ctx, next, now)
	r.keys.Store(next)
	r.logChange(before, next)
	return errors.Join(unusable, unsaved)
}

// read returns current until the store has held the same new files twice running, since they may be written one by one.
func (r *reloader) read(ctx context.Context, current *Root) (*Root, error) {
	material, err := r.options.Store.Load(ctx)
	if err != nil {
		return nil, err
	}
	settled := material.equal(r.previous)
	r.previous = material
	if !settled || material.equal(current.material) {
		return current, nil
	}
	return material.Parse()
}

func (r *reloader) save(ctx context.Context, k *keyring, now time.Time) error {
	record, err := k.encodeHandover(now)
	if err == nil && !bytes.Equal(record, r.saved) {
		err = records.Write(ctx, r.options.State, handoverRecord, record)
	}
	if err != nil {
		return fmt.Errorf("the change of root cannot be saved in %s, so a restart now would fail requests: %w", r.options.State, err)
	}
	r.saved = record
	return nil
}

func (a *Authority) logChange(before, after *keyring) {
	log := a.options.Log.With("in", a.options.Store.String())
	switch {
	case after.signer != before.signer:
		log.Info("signing with the renewed CA",
			"subject", after.signer.path[0].Subject.String(), "expires", after.signer.FirstToExpire().NotAfter.Format(time.RFC3339))
	case after.latest != before.latest:
		log.Info("the CA has a new root, which agents get as they renew; until all have it the old CA signs",
			"until", after.signsAt().Format(time.RFC3339))
	}
	for _, old := range before.anchors {
		if after.anchorOf(old.Certificate) == nil {
			log.Info("a root is no longer trusted", "subject", old.Subject.String())
		}
	}
}
