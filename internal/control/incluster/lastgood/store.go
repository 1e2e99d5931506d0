// Package lastgood keeps rollout's last good versions in Secrets, so that a replica which starts
// during a broken edit serves what the others do.
//
// Every replica follows the versions in memory, and only the leader writes them.
package lastgood

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"

	"telltale/internal/base/finding"
	"telltale/internal/control/incluster/periodic"
	"telltale/internal/control/rollout"
	"telltale/internal/source/kube"
)

const (
	formatVersion = "1"
	storeLabel    = "telltale/last-good-of"
	dataKey       = "objects.json.gz"
	// An edit rewrites one shard, and each may hold 1 MiB. The number is part of the format.
	shardCount = 16
	writePause = 2 * time.Second
)

// Store is a rollout.Store.
type Store struct {
	client              kubernetes.Interface
	namespace, revision string

	mu      sync.Mutex
	shards  [shardCount]map[finding.Ref]rollout.Saved
	dirty   [shardCount]bool
	failure error
}

// Open reads what is stored. Damage is an error, since to go on could leave a held object out of the mesh.
func Open(ctx context.Context, client kubernetes.Interface, namespace, revision string) (*Store, error) {
	s := &Store{client: client, namespace: namespace, revision: revision}
	for i := range s.shards {
		s.shards[i] = map[finding.Ref]rollout.Saved{}
	}
	secrets, err := client.CoreV1().Secrets(namespace).List(ctx, metav1.ListOptions{LabelSelector: storeLabel + "=" + revision})
	if err != nil {
		return nil, fmt.Errorf("reading last good versions: %w", err)
	}
	for _, secret := range secrets.Items {
		saved, err := decode(secret.Data)
		if err != nil {
			return nil, fmt.Errorf("the Secret %s/%s: %w; delete it to start without its last good versions", namespace, secret.Name, err)
		}
		s.merge(saved)
	}
	return s, nil
}

func decode(data map[string][]byte) (saved []rollout.Saved, err error) {
	if version := string(data["version"]); version != formatVersion {
		return nil, fmt.Errorf("its format version is %q, and this telltale reads version %s", version, formatVersion)
	}
	text, err := gzip.NewReader(bytes.NewReader(data[dataKey]))
	if err == nil {
		err = json.NewDecoder(text).Decode(&saved)
	}
	if err != nil {
		return nil, fmt.Errorf("it is damaged: %w", err)
	}
	return saved, nil
}

// A compressor takes a megabyte to make.
var compressors = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

func encode(saved []rollout.Saved) (map[string][]byte, error) {
	var packed bytes.Buffer
	compressor := compressors.Get().(*gzip.Writer)
	defer compressors.Put(compressor)
	compressor.Reset(&packed)
	encoder := json.NewEncoder(compressor)
	encoder.SetEscapeHTML(false) // so that a document comes back byte for byte
	err := errors.Join(encoder.Encode(saved), compressor.Close())
	return map[string][]byte{"version": []byte(formatVersion), dataKey: packed.Bytes()}, err
}

// Load returns all versions.
func (s *Store) Load() (map[finding.Ref]rollout.Saved, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := map[finding.Ref]rollout.Saved{}
	for _, shard := range s.shards {
		maps.Copy(all, shard)
	}
	return all, nil
}

// Save notes the changes for Write, and reports whether the last write failed.
func (s *Store) Save(changes []rollout.Saved) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.merge(changes)
	return s.failure
}

func (s *Store) merge(changes []rollout.Saved) {
	for _, saved := range changes {
		i := crc32.ChecksumIEEE([]byte(saved.Object.String())) % shardCount
		old := s.shards[i][saved.Object]
		s.dirty[i] = s.dirty[i] || !reflect.DeepEqual(old, saved)
		if s.shards[i][saved.Object] = saved; saved.Good == nil {
			delete(s.shards[i], saved.Object)
		}
	}
}

// Write keeps the Secrets up to date until ctx ends. Only the leader runs it.
func (s *Store) Write(ctx context.Context, log *slog.Logger) {
	s.mu.Lock()
	for i := range s.dirty {
		s.dirty[i] = true // the last leader may have written anything
	}
	s.mu.Unlock()
	periodic.Run(ctx, log, "save last good versions", writePause, func(ctx context.Context) (failures error) {
		for i := range shardCount {
			failures = errors.Join(failures, s.writeShard(ctx, i))
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.failure = failures
		return failures
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failure = nil
}

func (s *Store) writeShard(ctx context.Context, i int) error {
	s.mu.Lock()
	if !s.dirty[i] {
		s.mu.Unlock()
		return nil
	}
	saved := slices.Collect(maps.Values(s.shards[i]))
	s.dirty[i] = false
	s.mu.Unlock()

	slices.SortFunc(saved, func(a, b rollout.Saved) int { return a.Object.Compare(b.Object) })
	data, err := encode(saved)
	if err == nil {
		secret := applycorev1.Secret(fmt.Sprintf("%s-last-good-%x", s.revision, i), s.namespace).WithType(kube.StateSecretType).
			WithLabels(kube.OwnLabels()).WithLabels(map[string]string{storeLabel: s.revision}).WithData(data)
		_, err = s.client.CoreV1().Secrets(s.namespace).Apply(ctx, secret, metav1.ApplyOptions{FieldManager: kube.FieldManager, Force: true})
	}
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.dirty[i] = true
	}
	return err
}
