package lastgood

import (
	"fmt"
	"hash/crc32"
	"reflect"

	"telltale/internal/base/finding"
	"telltale/internal/control/rollout"
)

// An edit rewrites one shard, so a shard is split when its documents outgrow this. A Secret could hold 1 MiB, compressed.
const largestShard = 256 << 10

// mostDigits bounds a shard's name, so that the chart's Role can list every Secret that may be written. A shard with so many only grows.
const mostDigits = 2

// shard is the content of one Secret.
type shard struct {
	objects map[finding.Ref]rollout.Saved
	size    int
	dirty   bool
}

// shards are named by how the hashes of their objects end, in hex. There are up to 16 with names of one digit.
// One that is split gives way to up to 16 with one more digit, and is nil from then on.
type shards map[string]*shard

func hashOf(ref finding.Ref) string {
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(ref.String())))
}

func sizeOf(saved rollout.Saved) int { return len(saved.Good) + len(saved.Fallback) }

// put stores an object's versions, or forgets the object if it has no good one.
func (all shards) put(saved rollout.Saved) {
	name, s := all.find(hashOf(saved.Object))
	old, known := s.objects[saved.Object]
	if !known && saved.Good == nil || reflect.DeepEqual(old, saved) {
		return
	}
	s.dirty, s.size = true, s.size-sizeOf(old)+sizeOf(saved)
	if s.objects[saved.Object] = saved; saved.Good == nil {
		delete(s.objects, saved.Object)
	}
	if s.size > largestShard && len(s.objects) > 1 && len(name) < mostDigits {
		all[name] = nil
		for _, moved := range s.objects {
			all.put(moved)
		}
	}
}

func (all shards) find(hash string) (name string, s *shard) {
	for start := len(hash) - 1; ; start-- {
		name = hash[start:]
		if _, exists := all[name]; !exists {
			all[name] = &shard{objects: map[finding.Ref]rollout.Saved{}}
		}
		if all[name] != nil {
			return name, all[name]
		}
	}
}
