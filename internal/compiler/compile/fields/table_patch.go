package fields

// EnvoyFilter. What Istio ignores in a patch is reported with the patch's fate.
var patchTables = []table{{
	kind: "EnvoyFilter",
	compiled: map[string]string{
		"EnvoyFilter":                                          "workloadSelector configPatches priority",
		"WorkloadSelector":                                     "labels",
		"EnvoyFilter.EnvoyConfigObjectPatch":                   "applyTo match patch",
		"EnvoyFilter.EnvoyConfigObjectMatch":                   "context proxy listener routeConfiguration cluster",
		"EnvoyFilter.ProxyMatch":                               "proxyVersion metadata",
		"EnvoyFilter.ClusterMatch":                             "portNumber service subset name",
		"EnvoyFilter.RouteConfigurationMatch":                  "portNumber portName gateway vhost name",
		"EnvoyFilter.RouteConfigurationMatch.VirtualHostMatch": "name domainName route",
		"EnvoyFilter.RouteConfigurationMatch.RouteMatch":       "name action",
		"EnvoyFilter.ListenerMatch":                            "portNumber filterChain listenerFilter name",
		"EnvoyFilter.ListenerMatch.FilterChainMatch": "name sni transportProtocol applicationProtocols filter destinationPort " +
			"transportSocket",
		"EnvoyFilter.ListenerMatch.FilterMatch":    "name subFilter",
		"EnvoyFilter.ListenerMatch.SubFilterMatch": "name",
		"EnvoyFilter.Patch":                        "operation value",
	},
	moot: map[string]string{"EnvoyFilter.Patch": "filterClass"},
	unsupported: map[string]string{
		"EnvoyFilter.EnvoyConfigObjectMatch.waypoint": "ambient mode is not built, so the patch applies to no proxy",
		"EnvoyFilter.ListenerMatch.portName":          "Istio ignores it too, so the patch applies to every port",
	},
}}
