package xds

import (
	"runtime"
	"sync"
)

// workPerTurn is how much a worker does before it lets gRPC write. While a compile keeps the cores busy, a turn comes only every 10 ms.
const workPerTurn = 16

// pacer runs work on goroutines that it starts one at a time, and waits for none of them. Started all at once, the writers
// of a push to every proxy would each grow a stack, and hold that and one of gRPC's write buffers until the last had run.
// The zero value is ready for use.
type pacer struct {
	mu       sync.Mutex
	queue    []func()
	starting bool
}

func (p *pacer) start(work func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.queue = append(p.queue, work); !p.starting {
		p.starting = true
		go p.startWorkers()
	}
}

// startWorkers goes on for as long as work is waiting, since any worker may block.
func (p *pacer) startWorkers() {
	for p.hasWork() {
		go p.work()
		runtime.Gosched()
	}
}

func (p *pacer) work() {
	for done := 1; ; done++ {
		work := p.take()
		if work == nil {
			return
		}
		if work(); done%workPerTurn == 0 {
			runtime.Gosched()
		}
	}
}

func (p *pacer) hasWork() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.starting = len(p.queue) > 0
	return p.starting
}

func (p *pacer) take() (work func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queue) > 0 {
		work, p.queue[0], p.queue = p.queue[0], nil, p.queue[1:]
	}
	return work
}
