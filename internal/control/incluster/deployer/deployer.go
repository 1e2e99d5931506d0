// Package deployer keeps, for each Gateway of the Gateway API, the objects that package infrastructure makes of it.
//
// It changes and deletes only objects that carry its label and are owned by the Gateway. While a Gateway is refused or its
// parameters are wrong, what runs for it is left as it is. Only the leader runs it.
package deployer

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"telltale/internal/base/finding"
	"telltale/internal/base/memo"
	"telltale/internal/base/retry"
	"telltale/internal/compiler/engine"
	"telltale/internal/control/incluster/periodic"
	"telltale/internal/model/infrastructure"
	"telltale/internal/model/inject"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
	"telltale/internal/source/kube"
)

const (
	// The pause also bounds how often we write, if another controller keeps undoing our changes.
	pause           = 250 * time.Millisecond
	gatewaysPerStep = 25
	retryAfter      = 5 * time.Second
	crdPoll         = time.Second
)

// Deployer is that of one installation.
type Deployer struct {
	Client *kube.Client
	Source *kube.Source
	Engine *engine.Engine
	Proxy  inject.Options
	// Controllers are the names under which this installation serves Gateways.
	Controllers []string
	Log         *slog.Logger

	plans *engine.Tracker[plan]
	owned *ownedObjects
	// due has the Gateways to look at, and from when.
	due     map[finding.Ref]time.Time
	applied map[finding.Ref]map[objectKey]applied

	mu     sync.Mutex // guards faults
	faults map[finding.Ref]Fault
}

// Fault is why a Gateway is not deployed as it asks, as a condition of the Gateway that is false.
type Fault struct {
	Condition gatewayv1.GatewayConditionType
	Reason    gatewayv1.GatewayConditionReason
	Message   string
}

// plan is what the objects in effect say of one Gateway.
type plan struct {
	object  *resource.Object
	gateway *mesh.Gateway // nil unless its class is ours
	objects []infrastructure.Object
	err     error // in its parameters
}

// Faults returns those that there are now. It may be called while Run runs.
func (d *Deployer) Faults() map[finding.Ref]Fault {
	d.mu.Lock()
	defer d.mu.Unlock()
	return maps.Clone(d.faults)
}

// Run deploys until ctx ends. It watches nothing until the cluster has a Gateway, and so needs no right until then.
func (d *Deployer) Run(ctx context.Context) {
	for len(d.Source.Live(resource.KubernetesGateway)) == 0 {
		if !retry.Sleep(ctx, crdPoll) {
			return
		}
	}
	changes := d.Source.Follow(nil)
	defer changes.Stop()
	d.plans = engine.Track(d.Engine, d.plan, func() {})
	defer d.plans.Close()
	d.owned = watchOwned(ctx, d.Client, d.Controllers)
	d.due, d.applied = map[finding.Ref]time.Time{}, map[finding.Ref]map[objectKey]applied{}
	for _, live := range d.Source.Live(resource.KubernetesGateway) {
		d.due[live.Object.Ref] = time.Time{}
	}
	periodic.Run(ctx, d.Log, "deploy gateways", pause, func(ctx context.Context) error {
		for _, changed := range []map[finding.Ref]bool{changes.Take(), d.plans.TakeStale(), d.owned.takeChanged()} {
			for ref := range changed {
				if ref.Kind == resource.KubernetesGateway {
					d.due[ref] = time.Time{}
				}
			}
		}
		return d.step(ctx)
	})
}

func (d *Deployer) plan(c *memo.Ctx, ref finding.Ref) plan {
	p := plan{object: mesh.Object(c, ref), gateway: mesh.GatewayOf(c, ref)}
	if p.gateway != nil && p.gateway.Refused == nil && !p.gateway.Manual {
		p.objects, p.err = infrastructure.Objects(c, p.gateway, d.Proxy)
	}
	return p
}

func (d *Deployer) step(ctx context.Context) (failures error) {
	if listed, err := d.owned.listed(); !listed {
		return err
	}
	budget := gatewaysPerStep
	for ref, from := range d.due {
		if time.Now().Before(from) {
			continue
		}
		if budget--; budget < 0 {
			break
		}
		delete(d.due, ref)
		fault, err := d.reconcile(ctx, ref)
		if err != nil || fault.Reason == gatewayv1.GatewayReasonNoResources {
			d.due[ref] = time.Now().Add(retryAfter) // no watch tells when a name becomes free, or a quota is raised
		}
		if err != nil {
			failures = errors.Join(failures, err)
		} else {
			d.setFault(ref, fault)
		}
	}
	return failures
}

// reconcile returns a fault if this Gateway cannot be deployed, and an error if the API server could not be asked.
func (d *Deployer) reconcile(ctx context.Context, ref finding.Ref) (Fault, error) {
	live := d.Source.Get(ref)
	if live.Object == nil {
		d.plans.Forget(ref)
		delete(d.applied, ref)
		return Fault{}, d.removeIfGone(ctx, ref)
	}
	p, err := d.plans.Get(ref)
	if err != nil {
		return Fault{}, err
	}
	// The plan of a version that is held, or not yet in effect, is not that of the Gateway which would own the objects.
	if live.Deleting || p.object == nil || !p.object.Created.Equal(live.Object.Created) {
		return Fault{}, nil
	}
	if err := d.remove(ctx, ref, func(have ownedObject) bool { return have.owner != live.UID || p.outdates(have) }); err != nil {
		return Fault{}, err
	}
	switch {
	case p.err != nil:
		return Fault{gatewayv1.GatewayConditionAccepted, gatewayv1.GatewayReasonInvalidParameters, p.err.Error()}, nil
	case p.objects == nil:
		return Fault{}, nil
	case d.Proxy.Image == "":
		return notProgrammed("the control plane has no --proxy-image to deploy"), nil
	}
	owner := metav1.OwnerReference{
		APIVersion: live.Object.APIVersion, Kind: resource.WrittenKind(ref.Kind), Name: ref.Name, UID: live.UID, Controller: new(true),
	}
	return d.apply(ctx, p, owner)
}

func notProgrammed(message string) Fault {
	return Fault{gatewayv1.GatewayConditionProgrammed, gatewayv1.GatewayReasonNoResources, message}
}

func (d *Deployer) setFault(ref finding.Ref, fault Fault) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch fault {
	case d.faults[ref]:
	case Fault{}:
		delete(d.faults, ref)
	default:
		if d.faults == nil {
			d.faults = map[finding.Ref]Fault{}
		}
		d.faults[ref] = fault
		d.Log.Warn("cannot deploy a gateway", "gateway", ref.String(), "cause", fault.Message)
	}
}
