package precheck

import (
	"slices"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"telltale/internal/base/finding"
	"telltale/internal/model/gatewayapi"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// MultiClusterLabel is "true" on a Secret with which istiod reads another cluster.
const MultiClusterLabel = "istio/multiCluster"

// leftToIstiod finds the whole objects that istiod acts on and telltale does not, which compile/fields has no field to list for.
func (in *input) leftToIstiod() {
	for _, o := range in.objects {
		switch revision := o.Labels[mesh.RevisionLabel]; {
		case o.Kind == "Ingress" && mesh.Unmodelled(o) != "":
			in.reportLoss(o.AtName(), blocks("write it as a Gateway and its routes"), "telltale does not serve an Ingress of Istio's class")
		case o.Kind == resource.Secret && o.Labels[MultiClusterLabel] == "true":
			in.reportInstallation(o.AtName(), blocks("a moved pod would not find that cluster's services; list them in ServiceEntries"),
				"istiod reads another cluster with this Secret, and telltale reads only its own")
		case resource.Validated.Of(o.Kind) && revision != "" && !slices.Contains(in.revisions, revision):
			in.report(finding.DiffersOnIstio, o.At("metadata.labels").Key(mesh.RevisionLabel),
				"this label keeps the object for Istio's revision %s, so it has no effect on a moved pod", revision).
				Help("remove the label, and both control planes read the object").As(finding.Error)
		}
		if gateway := resource.Spec[*gatewayv1.GatewaySpec](o); gateway != nil {
			in.gatewayClass(o.At("spec.gatewayClassName"), string(gateway.GatewayClassName))
		}
	}
}

func (in *input) gatewayClass(at finding.Origin, class string) {
	switch {
	case slices.Contains([]string{"istio-waypoint", "istio-east-west", "istio-remote", "istio-agentgateway"}, class):
		in.reportLoss(at, doWithout, "telltale does not serve a Gateway of the class %s", class)
	case mesh.ControllerOf(in.c, class) == gatewayapi.IstioController:
		in.report(finding.DiffersOnIstio, at, "a Gateway of Istio's class stays with istiod when its namespace moves").
			Note("an istiod before 1.29.5, or 1.30.0 or 1.30.1, may drop its listeners when the namespace gets telltale's label").
			Help("run a copy with telltale's class beside it, or have telltale take it over in step 6 of docs/guides/migrate.md")
	}
}
