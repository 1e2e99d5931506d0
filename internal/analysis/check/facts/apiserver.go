package facts

import (
	"cmp"
	"encoding/json"
	"slices"

	"telltale/internal/base/finding"
	"telltale/internal/base/lists"
	"telltale/internal/base/memo"
	"telltale/internal/model/mesh"
	"telltale/internal/model/resource"
)

// APIServerCall is a Service that the API server calls: a webhook, or an aggregated API. The API server has no proxy, and speaks TLS.
type APIServerCall struct {
	Service finding.Ref
	Port    uint32
	At      finding.Origin
}

type serviceReference struct {
	Namespace, Name string
	Port            uint32
}

type clientConfig struct{ Service *serviceReference }

func apiServerCallsIn(o *resource.Object) (calls []APIServerCall) {
	var written struct {
		Webhooks []struct{ ClientConfig clientConfig }
		Spec     struct {
			Service    *serviceReference
			Conversion struct {
				Webhook struct{ ClientConfig clientConfig }
			}
		}
	}
	if json.Unmarshal(o.JSON, &written) != nil {
		return nil
	}
	add := func(to *serviceReference, at finding.Origin) {
		if to != nil {
			service := finding.Ref{Kind: resource.Service, Namespace: to.Namespace, Name: to.Name}
			calls = append(calls, APIServerCall{service, cmp.Or(to.Port, 443), at})
		}
	}
	for i, webhook := range written.Webhooks {
		add(webhook.ClientConfig.Service, o.At("webhooks[%d].clientConfig.service", i))
	}
	add(written.Spec.Service, o.At("spec.service"))
	add(written.Spec.Conversion.Webhook.ClientConfig.Service, o.At("spec.conversion.webhook.clientConfig.service"))
	return calls
}

var byCalledService = mesh.NewIndex("check.byCalledService", func(o *resource.Object, _ mesh.Options) []finding.Ref {
	return lists.Map(apiServerCallsIn(o), func(call APIServerCall) finding.Ref { return call.Service })
}, "ValidatingWebhookConfiguration", "MutatingWebhookConfiguration", "APIService", "CustomResourceDefinition")

// APIServerCalls returns the calls that the API server makes to a Service.
func APIServerCalls(c *memo.Ctx, service finding.Ref) []APIServerCall {
	all := slices.Concat(lists.Map(byCalledService.Objects(c, service), apiServerCallsIn)...)
	return lists.Filter(all, func(call APIServerCall) bool { return call.Service == service })
}
