package jwks

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"telltale/internal/base/atomicfile"
)

const cacheVersion = 1

// cache is a folder with the last good keys of each URI. The empty cache keeps nothing.
type cache string

type cacheEntry struct {
	Version int    `json:"version"`
	Keys    string `json:"keys"`
}

func (c cache) path(uri string) string {
	return filepath.Join(string(c), fmt.Sprintf("%x.json", sha256.Sum256([]byte(uri))))
}

// read returns "" if there are no keys.
func (c cache) read(uri string) (string, error) {
	if c == "" {
		return "", nil
	}
	data, err := os.ReadFile(c.path(uri))
	if err != nil {
		return "", unlessMissing(err)
	}
	var entry cacheEntry
	err = json.Unmarshal(data, &entry)
	if entry.Version > cacheVersion {
		return "", fmt.Errorf("%s has format version %d, and this telltale reads version %d", c.path(uri), entry.Version, cacheVersion)
	}
	if err != nil || entry.Version != cacheVersion || checkKeys([]byte(entry.Keys)) != nil {
		return "", fmt.Errorf("%s is damaged", c.path(uri))
	}
	return entry.Keys, nil
}

func (c cache) write(uri, keys string) error {
	if c == "" {
		return nil
	}
	data, err := json.Marshal(cacheEntry{cacheVersion, keys})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(string(c), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(c.path(uri), data, 0o600)
}

func (c cache) remove(uri string) error {
	if c == "" {
		return nil
	}
	return unlessMissing(os.Remove(c.path(uri)))
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
