package jwks

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"telltale/internal/base/records"
	"telltale/internal/envoy/keyset"
)

const (
	cacheVersion = 1
	// New keys wait no longer than this for a cache that does not answer.
	cacheTimeout = 3 * time.Second
)

// cache has a record with the last good keys of each URI.
type cache struct{ records.Store }

type cacheEntry struct {
	Version int    `json:"version"`
	Keys    string `json:"keys"`
}

func recordName(uri string) string { return fmt.Sprintf("%x.json", sha256.Sum256([]byte(uri))) }

// read returns "" if there are no keys.
func (c cache) read(ctx context.Context, uri string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, cacheTimeout)
	defer cancel()
	record, err := records.Read(ctx, c, recordName(uri))
	if record == nil {
		return "", err
	}
	entry, err := records.Decode[cacheEntry](record, cacheVersion)
	if err == nil {
		err = keyset.Check(entry.Keys)
	}
	if err != nil {
		return "", fmt.Errorf("%s in %s: %w", recordName(uri), c, err)
	}
	return entry.Keys, nil
}

func (c cache) write(ctx context.Context, uri, keys string) error {
	record, err := json.Marshal(cacheEntry{cacheVersion, keys})
	if err != nil {
		return err
	}
	return c.replace(ctx, uri, record)
}

func (c cache) remove(ctx context.Context, uri string) error { return c.replace(ctx, uri, nil) }

func (c cache) replace(ctx context.Context, uri string, record []byte) error {
	ctx, cancel := context.WithTimeout(ctx, cacheTimeout)
	defer cancel()
	return records.Write(ctx, c, recordName(uri), record)
}
