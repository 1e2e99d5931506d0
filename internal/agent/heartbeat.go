package agent

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"telltale/internal/base/retry"
	"telltale/internal/protocol/link"
)

const (
	beatInterval = 2 * time.Second
	beatTimeout  = 2 * time.Second
	// lastChance is how long a silent replica has to answer once another one has.
	lastChance = 500 * time.Millisecond
	// spareLifetime is how long the connection to that other replica waits for the next call.
	spareLifetime = 2 * lastPause
)

// watch sends heartbeats on a call's connection until ctx ends. It returns an error once the replica at its end is hung
// and another is not. With no other replica to go to it stays, so that a fleet does not crowd a server that is merely busy.
func (p *controlPlane) watch(ctx context.Context, conn *grpc.ClientConn, explain bool) error {
	for retry.Sleep(ctx, beatInterval) {
		err := p.beat(ctx, conn, beatTimeout, explain)
		if err == nil || ctx.Err() != nil {
			continue
		}
		p.log.Warn("the control plane's replica is hung; looking for another", "reason", err)
		p.obstacle.set("the control plane is hung: " + err.Error())
		if p.findOtherReplica(ctx, conn) {
			return status.Errorf(codes.Unavailable, "left a hung replica: %v", err)
		}
	}
	return nil
}

func (p *controlPlane) beat(ctx context.Context, conn *grpc.ClientConn, timeout time.Duration, explain bool) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	explanation, err := link.Beat(ctx, conn, explain && !p.configured.Load())
	if err == nil && explain {
		p.obstacle.set(explanation)
	}
	return err
}

// findOtherReplica dials until a new connection answers while the silent one does not, and leaves it for the next call.
// A load balancer may send any attempt to the hung replica again. It reports false if that replica comes back.
func (p *controlPlane) findOtherReplica(ctx context.Context, silent *grpc.ClientConn) bool {
	for pauses := retry.NewBackoff(firstPause, lastPause); ; {
		other, err := p.dial()
		if err != nil {
			return false
		}
		otherAnswers := p.beat(ctx, other, beatTimeout, false) == nil
		stillSilent := p.beat(ctx, silent, lastChance, false) != nil
		if otherAnswers && stillSilent {
			p.keepSpare(other)
			return true
		}
		_ = other.Close()
		if !stillSilent {
			p.log.Info("the control plane's replica answers again")
			return false
		}
		if !retry.Sleep(ctx, pauses.Next()) {
			return false
		}
	}
}

func (p *controlPlane) keepSpare(conn *grpc.ClientConn) {
	if older := p.spare.Swap(conn); older != nil {
		_ = older.Close()
	}
	time.AfterFunc(spareLifetime, func() {
		if p.spare.CompareAndSwap(conn, nil) {
			_ = conn.Close()
		}
	})
}
