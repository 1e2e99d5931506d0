package ca

import (
	"crypto/x509"
	"encoding/json"
	"slices"
	"time"

	"telltale/internal/base/records"
)

const (
	handoverRecord  = "ca-handover.json"
	handoverVersion = 1
)

// handover is a change of root that is under way, as kept for a restart or a new replica.
type handover struct {
	Version int            `json:"version"`
	Roots   []storedAnchor `json:"roots"`
	// Outgoing is the CA that the store no longer holds. It is kept only while it still signs.
	Outgoing *Material `json:"outgoing,omitempty"`
}

type storedAnchor struct {
	Certificate []byte    `json:"certificate"` // as DER
	KnownAt     time.Time `json:"knownAt,omitzero"`
	UsedUntil   time.Time `json:"usedUntil,omitzero"`
}

// encodeHandover returns the stored form of the handover in progress, or nil if there is none.
func (k *keyring) encodeHandover(now time.Time) ([]byte, error) {
	if !k.inHandover(now) {
		return nil, nil
	}
	h := handover{Version: handoverVersion}
	for _, a := range k.anchors {
		h.Roots = append(h.Roots, storedAnchor{a.Raw, a.knownAt.UTC(), a.usedUntil.UTC()})
	}
	if k.signer != k.latest {
		h.Outgoing = &k.signer.material
	}
	return json.Marshal(h)
}

// resumeHandover returns the keyring to start with. A handover to another root than the store's is void.
func resumeHandover(record []byte, latest *Root) (*keyring, error) {
	if record == nil {
		return newKeyring(latest), nil
	}
	h, err := records.Decode[handover](record, handoverVersion)
	if err != nil {
		return nil, err
	}
	k := &keyring{latest: latest, signer: latest}
	for _, stored := range h.Roots {
		certificate, err := x509.ParseCertificate(stored.Certificate)
		if err != nil {
			return nil, err
		}
		k.anchors = append(k.anchors, anchor{certificate, stored.KnownAt, stored.UsedUntil})
	}
	if k.anchorOf(latest.anchor()) == nil {
		return newKeyring(latest), nil
	}
	if h.Outgoing != nil {
		// An outgoing CA that has expired since is of no use, and the store's takes over.
		if outgoing, err := h.Outgoing.Parse(); err == nil && k.anchorOf(outgoing.anchor()) != nil {
			k.signer = outgoing
		}
	}
	return k, nil
}

func (m Material) equal(other Material) bool {
	parts := func(m Material) [][]byte { return [][]byte{m.Cert, m.Key, m.Chain, m.Roots} }
	return slices.EqualFunc(parts(m), parts(other), slices.Equal)
}
