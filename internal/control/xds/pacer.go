package xds

import (
	"runtime"
	"sync"
)

// startsPerTurn is how many goroutines the pacer starts before it lets them run.
const startsPerTurn = 8

// pacer starts goroutines a few at a time, and waits for none of them. Started all at once, the writers of a push to
// every proxy would each hold a stack and one of gRPC's write buffers until the last had run.
// The zero value is ready for use.
type pacer struct {
	mu      sync.Mutex
	queue   []func()
	running bool
}

func (p *pacer) start(work func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.queue = append(p.queue, work); !p.running {
		p.running = true
		go p.run()
	}
}

func (p *pacer) run() {
	for queue := p.take(); queue != nil; queue = p.take() {
		for i, work := range queue {
			go work()
			if (i+1)%startsPerTurn == 0 {
				runtime.Gosched()
			}
		}
	}
}

func (p *pacer) take() (queue []func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	queue, p.queue, p.running = p.queue, nil, p.queue != nil
	return queue
}
