package replica

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"telltale/internal/control/incluster/periodic"
	"telltale/internal/source/kube"
)

// Lead stands for election until ctx ends. The jobs run during each term, and must return when their context ends.
func (g *Group) Lead(ctx context.Context, jobs ...func(context.Context)) error {
	var term sync.Mutex // so that one term's jobs have ended before the next's start
	config := leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta: metav1.ObjectMeta{Namespace: g.namespace, Name: g.revision + "-leader"}, Labels: kube.OwnLabels(),
			Client: g.client.CoordinationV1(), LockConfig: resourcelock.ResourceLockConfig{Identity: g.ID},
		},
		LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second, ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStoppedLeading: func() {},
			OnStartedLeading: func(ctx context.Context) {
				term.Lock()
				defer term.Unlock()
				g.log.Info("became the leader", "replica", g.ID)
				var running sync.WaitGroup
				for _, job := range jobs {
					running.Go(func() { job(ctx) })
				}
				periodic.Run(ctx, g.log, "remove the Leases of dead replicas", silence, g.removeDead)
				running.Wait()
				g.log.Info("no longer the leader", "replica", g.ID)
			},
		},
	}
	for ctx.Err() == nil {
		elector, err := leaderelection.NewLeaderElector(config)
		if err != nil {
			return err
		}
		elector.Run(ctx)
	}
	return nil
}

// removeDead keeps the Lease of a replica that hangs, since that is how the others know to ask after its proxies.
func (g *Group) removeDead(ctx context.Context) (failures error) {
	all := g.all()
	for _, r := range all {
		if r.behind < abandonment || !r.replacedAmong(all) && takesConnections(ctx, r.Address) {
			continue
		}
		err := g.client.CoordinationV1().Leases(g.namespace).Delete(ctx, g.leaseName(r.ID), metav1.DeleteOptions{})
		if !apierrors.IsNotFound(err) {
			failures = errors.Join(failures, err)
		}
	}
	return failures
}

func takesConnections(ctx context.Context, address string) bool {
	conn, err := (&net.Dialer{Timeout: 3 * time.Second}).DialContext(ctx, "tcp", address)
	if err == nil {
		_ = conn.Close() // nothing was written
	}
	return err == nil
}
