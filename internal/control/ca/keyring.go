package ca

import (
	"bytes"
	"crypto/x509"
	"slices"
	"time"
)

const (
	// Agents renew by 55% of the way through a certificate, so after this share of one all have the latest roots.
	renewedShare = 0.75
	// This many signers that have been replaced still have their join tokens accepted.
	maxFormerSigners = 8
)

// keyring is what the CA signs with and trusts at one moment. It is never modified.
//
// A CA under a root that workloads trust signs at once. Otherwise the roots are handed over in three steps:
// the new root is given out, the new CA signs, and the old root is dropped when its certificates have expired.
type keyring struct {
	latest  *Root   // what the store holds
	signer  *Root   // latest, unless workloads have yet to learn its root
	former  []*Root // earlier signers, newest first
	anchors []anchor
}

// anchor is a root that workloads are given.
type anchor struct {
	*x509.Certificate
	knownAt   time.Time // when every agent has it
	usedUntil time.Time // when the last certificate of a former signer under it expires
}

// newKeyring takes the store's roots to be known to all.
func newKeyring(root *Root) *keyring {
	k := &keyring{latest: root, signer: root}
	for _, certificate := range root.roots {
		k.anchors = append(k.anchors, anchor{Certificate: certificate})
	}
	return k
}

// interchangeable reports whether two roots verify the same certificates, as a root and its renewal do.
func interchangeable(a, b *x509.Certificate) bool {
	return bytes.Equal(a.RawSubject, b.RawSubject) && bytes.Equal(a.RawSubjectPublicKeyInfo, b.RawSubjectPublicKeyInfo)
}

// anchorOf returns nil if workloads are not given the root.
func (k *keyring) anchorOf(root *x509.Certificate) *anchor {
	i := slices.IndexFunc(k.anchors, func(a anchor) bool { return interchangeable(a.Certificate, root) })
	if i < 0 {
		return nil
	}
	return &k.anchors[i]
}

// advance returns the keyring as it should be now, given what the store holds and how long certificates last.
func (k *keyring) advance(latest *Root, lifetime time.Duration, now time.Time) *keyring {
	next := &keyring{latest: latest, signer: k.signer, former: slices.Clone(k.former)}
	// No certificate signed so far lasts longer than this.
	remaining := max(0, min(lifetime, k.signer.FirstToExpire().NotAfter.Sub(now)))

	for _, root := range latest.roots {
		given := anchor{Certificate: root, knownAt: now.Add(time.Duration(renewedShare * float64(remaining)))}
		if old := k.anchorOf(root); old != nil {
			given.knownAt, given.usedUntil = old.knownAt, old.usedUntil
		}
		next.anchors = append(next.anchors, given)
	}
	// A renewed root replaces the old one, since Envoy might pick the one that has expired.
	for _, old := range k.anchors {
		inUse := now.Before(old.usedUntil) || interchangeable(old.Certificate, k.signer.anchor())
		if inUse && next.anchorOf(old.Certificate) == nil {
			next.anchors = append(next.anchors, old)
		}
	}
	if k.signer != latest && (remaining == 0 || !now.Before(next.signsAt())) {
		if outgoing := next.anchorOf(k.signer.anchor()); outgoing.usedUntil.Before(now.Add(remaining)) {
			outgoing.usedUntil = now.Add(remaining)
		}
		next.signer, next.former = latest, slices.Insert(next.former, 0, k.signer)
	}
	next.former = slices.DeleteFunc(next.former, func(r *Root) bool { return next.anchorOf(r.anchor()) == nil })
	next.former = next.former[:min(len(next.former), maxFormerSigners)]
	return next
}

// signsAt is when the store's CA may begin to sign.
func (k *keyring) signsAt() time.Time { return k.anchorOf(k.latest.anchor()).knownAt }

// inHandover reports whether starting afresh from the store would break some workload.
func (k *keyring) inHandover(now time.Time) bool {
	unknown := func(a anchor) bool { return now.Before(a.knownAt) }
	return len(k.anchors) > len(k.latest.roots) || slices.ContainsFunc(k.anchors, unknown)
}

// all returns every CA whose key is at hand, the signer first.
func (k *keyring) all() []*Root { return append([]*Root{k.signer, k.latest}, k.former...) }

func (k *keyring) roots() []*x509.Certificate {
	roots := make([]*x509.Certificate, len(k.anchors))
	for i, a := range k.anchors {
		roots[i] = a.Certificate
	}
	return roots
}

func (k *keyring) rootsPEM() []byte { return encodeCertificates(k.roots()) }
