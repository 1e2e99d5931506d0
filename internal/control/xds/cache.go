package xds

import (
	"runtime"
	"sync"
	"time"
	"weak"
)

const (
	cacheBytes = 8 << 20 // a generation's size
	cacheAge   = 15 * time.Second
)

// cache shares work between the streams that one change reaches. It keeps two
// generations, each bounded in size and age, so an idle server holds nothing.
// The zero value is ready for use.
type cache[K comparable, V any] struct {
	mu         sync.Mutex
	young, old map[K]*cached[V]
	youngBytes int
	aging      *time.Timer
}

// cached has a lock of its own, so that only the streams that need a value wait while it is built.
type cached[V any] struct {
	mu    sync.Mutex
	built bool
	value V
}

// get returns the value of key, calling build if there is none. size tells how many bytes a value keeps alive.
func (c *cache[K, V]) get(key K, build func() V, size func(V) int) V {
	entry, counted := c.find(key)
	entry.mu.Lock()
	defer entry.mu.Unlock()
	if !entry.built {
		entry.value, entry.built = build(), true
	}
	if !counted {
		c.count(size(entry.value))
	}
	return entry.value
}

// find returns the entry of key, and whether it was in the young generation, as it is now.
func (c *cache[K, V]) find(key K) (entry *cached[V], wasYoung bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if entry = c.young[key]; entry != nil {
		return entry, true
	}
	if entry = c.old[key]; entry == nil {
		entry = new(cached[V])
	}
	if c.youngBytes > cacheBytes {
		c.rotate()
	}
	if c.young == nil {
		c.young = map[K]*cached[V]{}
	}
	if c.aging == nil {
		c.aging = time.AfterFunc(cacheAge, c.age)
	}
	c.young[key] = entry
	return entry, false
}

func (c *cache[K, V]) count(bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.youngBytes += bytes
}

func (c *cache[K, V]) rotate() { c.old, c.young, c.youngBytes = c.young, nil, 0 }

func (c *cache[K, V]) age() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.rotate(); c.old == nil {
		c.aging = nil
	} else {
		c.aging.Reset(cacheAge)
	}
}

// interned finds the values that are in use, and keeps none alive. The zero value is ready for use.
type interned[K comparable, V any] struct {
	mu     sync.Mutex
	values map[K]weak.Pointer[V]
}

// swap returns the value of key. If there is none, it stores and returns fresh, which may be nil for a mere look-up.
func (t *interned[K, V]) swap(key K, fresh *V) *V {
	t.mu.Lock()
	defer t.mu.Unlock()
	if value := t.values[key].Value(); value != nil || fresh == nil {
		return value
	}
	if t.values == nil {
		t.values = map[K]weak.Pointer[V]{}
	}
	t.values[key] = weak.Make(fresh)
	runtime.AddCleanup(fresh, t.forget, key)
	return fresh
}

func (t *interned[K, V]) forget(key K) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.values[key].Value() == nil {
		delete(t.values, key)
	}
}
