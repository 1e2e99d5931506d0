// Package records keeps small named pieces of state across restarts.
//
// A record is replaced whole or not at all. Its content is the caller's business.
package records

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"telltale/internal/base/atomicfile"
)

// Change is given a record's content and returns what is to replace it. Nil stands for no record.
type Change func(old []byte) ([]byte, error)

// Store is a folder, memory, or whatever replicas share.
type Store interface {
	// Update applies change to a record, and writes nothing if the content stays the same.
	// If another process writes in between, change is called again.
	Update(ctx context.Context, name string, change Change) error
	// String says where the store is.
	String() string
}

// Read returns nil if there is no such record.
func Read(ctx context.Context, store Store, name string) (content []byte, err error) {
	err = store.Update(ctx, name, func(old []byte) ([]byte, error) {
		content = old
		return old, nil
	})
	return content, err
}

// Write replaces a record, or removes it if content is nil.
func Write(ctx context.Context, store Store, name string, content []byte) error {
	return store.Update(ctx, name, func([]byte) ([]byte, error) { return content, nil })
}

// Decode reads a JSON record whose field "version" must be the given one. Its error never quotes the record, which may hold a key.
func Decode[T any](content []byte, version int) (record T, err error) {
	var header struct{ Version int }
	if json.Unmarshal(content, &header) == nil && header.Version > version {
		return record, fmt.Errorf("it has format version %d, and this telltale reads version %d", header.Version, version)
	}
	if header.Version != version || json.Unmarshal(content, &record) != nil {
		return record, errors.New("it is damaged")
	}
	return record, nil
}

// Folder keeps each record in a file of its name, which only the owner can read.
func Folder(dir string) Store { return folder(dir) }

type folder string

func (f folder) String() string { return string(f) }

func (f folder) Update(_ context.Context, name string, change Change) error {
	path := filepath.Join(string(f), name)
	old, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	content, err := change(old)
	switch {
	case err != nil || bytes.Equal(old, content):
		return err
	case content == nil:
		return os.Remove(path)
	}
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(path, content, 0o600)
}

// Memory keeps records for the life of the process.
func Memory() Store { return &memory{records: map[string][]byte{}} }

type memory struct {
	mu      sync.Mutex
	records map[string][]byte
}

func (m *memory) String() string { return "memory" }

func (m *memory) Update(_ context.Context, name string, change Change) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	content, err := change(m.records[name])
	switch {
	case err != nil:
	case content == nil:
		delete(m.records, name)
	default:
		m.records[name] = content
	}
	return err
}
