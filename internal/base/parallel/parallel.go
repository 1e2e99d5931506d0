// Package parallel spreads independent pieces of work over the machine's cores.
package parallel

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// Each calls do with every index below count, and returns when all calls have. The caller is one of the workers, so a
// single piece starts no goroutine.
func Each(count int, do func(i int)) {
	var next atomic.Int64
	work := func() {
		for i := int(next.Add(1)) - 1; i < count; i = int(next.Add(1)) - 1 {
			do(i)
		}
	}
	var others sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), count) - 1 {
		others.Go(work)
	}
	work()
	others.Wait()
}

// Map gives the result of do for each item, in the items' order.
func Map[In, Out any](items []In, do func(In) Out) []Out {
	results := make([]Out, len(items))
	Each(len(items), func(i int) { results[i] = do(items[i]) })
	return results
}
