package feed

import (
	"bytes"
	"context"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"

	"telltale/internal/base/beat"
	"telltale/internal/base/finding"
	"telltale/internal/model/resource"
	"telltale/internal/source/files"
)

const meshConfigPause = 500 * time.Millisecond

// WithMeshConfig is source with the mesh config of a file in place of its own. Edits to the file are followed.
func WithMeshConfig(source Source, file string) (Source, error) {
	m := &meshConfigFile{Source: source, file: file}
	m.text, _ = m.read()
	var err error
	m.first, err = files.LoadMeshConfig(file)
	return m, err
}

type meshConfigFile struct {
	Source
	file  string
	first *resource.Object // as read at start
	past  files.Past       // set by Open

	mu         sync.Mutex
	text       []byte                // of the file, when it was last taken
	emit       func(resource.Update) // nil until the source's first update
	unreadable []finding.Finding     // the source's, which every update must carry
}

func (m *meshConfigFile) Run(ctx context.Context, emit func(resource.Update)) error {
	go m.follow(ctx)
	return m.Source.Run(ctx, func(update resource.Update) {
		m.mu.Lock()
		defer m.mu.Unlock()
		isConfig := func(ref finding.Ref) bool { return ref == resource.MeshConfigRef }
		update.Deletes = slices.DeleteFunc(slices.Clone(update.Deletes), isConfig)
		update.Lost = slices.DeleteFunc(slices.Clone(update.Lost), isConfig)
		update.Upserts = slices.DeleteFunc(slices.Clone(update.Upserts), func(o *resource.Object) bool { return isConfig(o.Ref) })
		if m.emit == nil && (holdsSettings(m.first) || !m.hadSettings()) {
			update.Upserts = append(update.Upserts, m.first)
		}
		m.emit, m.unreadable = emit, update.Unreadable
		emit(update)
	})
}

func (m *meshConfigFile) CatchUp(ctx context.Context) error {
	err := m.Source.CatchUp(ctx)
	if text, ok := m.read(); ok {
		m.take(text)
	}
	return err
}

// follow takes a text only when it has read it twice running, since a writer may be half way.
func (m *meshConfigFile) follow(ctx context.Context) {
	var previous []byte
	for beat.Wait(ctx, meshConfigPause) {
		text, ok := m.read()
		if ok && bytes.Equal(text, previous) {
			m.take(text)
		}
		previous = text
	}
}

// read gives no text for a file that is missing or unreadable. It is not ok for a pipe, which can be read only once.
func (m *meshConfigFile) read() (text []byte, ok bool) {
	if info, err := os.Stat(m.file); err == nil && !info.Mode().IsRegular() {
		return nil, false
	}
	text, _ = os.ReadFile(m.file)
	return text, true
}

// take reports a file that has lost its mesh config as a deletion. Rollout then keeps the last good version, and says so.
func (m *meshConfigFile) take(text []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.emit == nil || bytes.Equal(text, m.text) {
		return
	}
	m.text = text
	update := resource.Update{Unreadable: m.unreadable}
	if config, err := files.LoadMeshConfig(m.file); err == nil && holdsSettings(config) {
		update.Upserts = []*resource.Object{config}
	} else {
		update.Deletes = []finding.Ref{resource.MeshConfigRef}
	}
	m.emit(update)
}

// holdsSettings is false for a file that is empty or has only unknown keys, as an error page has. "{}" asks for the defaults.
func holdsSettings(config *resource.Object) bool {
	if config.Invalid || proto.Size(resource.MeshConfig(config)) > 0 {
		return true
	}
	text := resource.Spec[*corev1.ConfigMap](config).Data["mesh"]
	return len(config.Findings) == 0 && strings.TrimSpace(text) != ""
}

// hadSettings reports whether the last run left a mesh config that a file with no settings must not replace.
func (m *meshConfigFile) hadSettings() bool {
	good := m.past.LastGood(resource.MeshConfigRef)
	return good != nil && holdsSettings(good)
}
