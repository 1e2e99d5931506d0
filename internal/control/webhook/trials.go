package webhook

import (
	"context"
	"log/slog"
	"runtime/debug"
	"time"

	"telltale/internal/analysis/check"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

const (
	// After checkTime no further proxy is tried, and after answerTime the request is answered whatever has been found.
	// Both are inside the API server's 10 s. What is not found in time, rollout still holds.
	checkTime, answerTime = 4 * time.Second, 8 * time.Second
	// What has been compiled for the webhook is dropped after this long without a request. It is as large as the server's own.
	keptWarm = 5 * time.Minute
)

// trials tries objects one at a time, on a graph that stays compiled from one to the next and delays no push.
type trials struct {
	cluster func() []*resource.Object
	options mesh.Options
	// turn holds the candidates while nobody uses them. They are nil when cold.
	turn chan *check.Candidates
	idle *time.Timer
}

func newTrials(cluster func() []*resource.Object, options mesh.Options) *trials {
	t := &trials{cluster: cluster, options: options, turn: make(chan *check.Candidates, 1)}
	t.turn <- nil
	t.idle = time.AfterFunc(keptWarm, func() {
		<-t.turn
		t.turn <- nil
	})
	return t
}

// judge returns a verdict that is not Done if time runs out. The compile then goes on, so that the next request finds it done.
func (t *trials) judge(ctx context.Context, o *resource.Object) check.Verdict {
	t.idle.Reset(keptWarm)
	answer := time.After(answerTime)
	ctx, cancel := context.WithTimeout(ctx, checkTime)
	defer cancel()
	verdicts := make(chan check.Verdict, 1)
	select {
	case candidates := <-t.turn:
		go func() { verdicts <- t.run(ctx, candidates, o) }()
	case <-ctx.Done():
		return check.Verdict{}
	}
	select {
	case verdict := <-verdicts:
		return verdict
	case <-answer:
		return check.Verdict{}
	}
}

func (t *trials) run(ctx context.Context, candidates *check.Candidates, o *resource.Object) check.Verdict {
	defer func() {
		if cause := recover(); cause != nil {
			slog.Error("judging an object panicked", "object", o.String(), "cause", cause, "stack", string(debug.Stack()))
		}
		t.turn <- candidates
	}()
	if candidates == nil {
		candidates = check.NewCandidates(t.options)
	}
	return candidates.Judge(ctx, t.cluster(), o)
}
