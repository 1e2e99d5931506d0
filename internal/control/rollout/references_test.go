package rollout

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"telltale/internal/envoy/compiled"
)

// A pair is two files, of which the user names something that the provider has. Each @ is what gets renamed.
var pairs = map[string]struct{ provider, user, from, to string }{
	"a Service": {
		object("Service", "@", "clusterIP: 10.96.0.2, ports: [{name: http, port: 80}]"),
		object("VirtualService", "user", "hosts: [cart], http: [{route: [{destination: {host: @}}]}]"), "blue", "green",
	},
	"a ServiceEntry's host": {
		object("ServiceEntry", "db", "hosts: ['*.@.example'], ports: [{number: 80, name: http, protocol: HTTP}]"),
		object("VirtualService", "user", "hosts: [cart], http: [{route: [{destination: {host: db.@.example}}]}]"), "blue", "green",
	},
	"a port": {
		object("Service", "db", "clusterIP: 10.96.0.2, ports: [{name: http, port: @}]"),
		object("VirtualService", "user", "hosts: [cart], http: [{route: [{destination: {host: db, port: {number: @}}}]}]"), "80", "81",
	},
	"a subset": {
		object("DestinationRule", "cart", "host: cart, subsets: [{name: @}]"),
		object("VirtualService", "user", "hosts: [cart], http: [{route: [{destination: {host: cart, subset: @}}]}]"), "blue", "green",
	},
	"a Gateway": {
		object("Gateway", "@", "servers: [{port: {number: 80, name: http, protocol: HTTP}, hosts: [shop.example]}]"),
		object("VirtualService", "user", "hosts: [shop.example], gateways: [@], http: [{route: [{destination: {host: cart}}]}]"), "blue", "green",
	},
	"a Gateway's host": {
		object("Gateway", "edge", "servers: [{port: {number: 80, name: http, protocol: HTTP}, hosts: [@.example]}]"),
		object("VirtualService", "user", "hosts: [@.example], gateways: [edge], http: [{route: [{destination: {host: cart}}]}]"), "blue", "green",
	},
	"a delegate": {
		object("VirtualService", "@", "http: [{route: [{destination: {host: cart}}]}]"),
		object("VirtualService", "user", "hosts: [cart], http: [{delegate: {name: @}}]"), "blue", "green",
	},
	"a Secret": {
		"{apiVersion: v1, kind: Secret, metadata: {name: @}, stringData: {tls.crt: x, tls.key: x}}",
		object("Gateway", "user",
			"servers: [{port: {number: 443, name: tls, protocol: HTTPS}, hosts: ['*'], tls: {mode: SIMPLE, credentialName: @}}]"),
		"blue", "green",
	},
	"an authorizer": {
		meshConfig("mesh", "extensionProviders: [{name: @, envoyExtAuthzHttp: {service: cart.shop.svc.cluster.local, port: 80}}]"),
		authz("user", "CUSTOM", "/admin", "provider: {name: @}"), "blue", "green",
	},
	"a log provider": {
		meshConfig("mesh", "extensionProviders: [{name: @, envoyFileAccessLog: {path: /dev/stdout}}]"),
		object("Telemetry", "user", "accessLogging: [{providers: [{name: @}]}]"), "blue", "green",
	},
}

func TestEveryReferenceIsCoveredInBothOrders(t *testing.T) {
	for name, pair := range pairs {
		texts := map[string]string{"subject.yaml": pair.provider, "user.yaml": pair.user}
		for _, order := range [][2]string{{"subject.yaml", "user.yaml"}, {"user.yaml", "subject.yaml"}} {
			for _, follows := range []bool{true, false} {
				t.Run(name+" from "+order[0], func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						f, began := startFolder(t, Options{}, strings.ReplaceAll(pair.provider, "@", pair.from)), time.Now()
						f.write("user.yaml", strings.ReplaceAll(pair.user, "@", pair.from))
						f.expectHeld("")
						f.write(order[0], strings.ReplaceAll(texts[order[0]], "@", pair.to))
						if holds := f.Holds(); len(holds) != 1 || holds[0].Until.IsZero() {
							t.Fatalf("want one hold that ends by itself, not %v", holds)
						}
						if follows {
							f.write(order[1], strings.ReplaceAll(texts[order[1]], "@", pair.to))
						} else {
							endGrace()
						}
						if f.expectHeld(""); (len(f.LapsedSince(began)) == 0) != follows {
							t.Errorf("the other half followed: %v; lapsed are %v", follows, f.LapsedSince(began))
						}
					})
				})
			}
		}
	}
}

func TestARenamedTLSGatewayAndAllItsRoutesMoveTogether(t *testing.T) {
	gateway := func(name string) string {
		return object("Gateway", name, "servers: [{port: {number: 443, name: tls, protocol: HTTPS}, hosts: ['*'], tls: {mode: ISTIO_MUTUAL}}]")
	}
	bound := func(name, gateway string) string {
		return object("VirtualService", name,
			"hosts: ["+name+".example], gateways: ["+gateway+"], http: [{route: [{destination: {host: cart}}]}]")
	}
	synctest.Test(t, func(t *testing.T) {
		f := startFolder(t, Options{}, gateway("old"))
		f.write("routes.yaml", bound("a", "old")+bound("b", "old"))
		f.write("subject.yaml", gateway("new"))
		f.write("routes.yaml", bound("a", "new")+bound("b", "old"))
		f.expectHeld("a waiting, new waiting, old in-use")
		f.write("routes.yaml", bound("a", "new")+bound("b", "new"))
		f.expectHeld("")
	})
}

func TestAHostThatIsKeptStillLosesItsEndpointsAtOnce(t *testing.T) {
	entry := func(hosts, endpoints string) string {
		return object("ServiceEntry", "db",
			"hosts: ["+hosts+"], resolution: STATIC, endpoints: ["+endpoints+"], ports: [{number: 80, name: http, protocol: HTTP}]")
	}
	synctest.Test(t, func(t *testing.T) {
		f := startFolder(t, Options{}, entry("a.example, b.example", "{address: 10.1.0.1}, {address: 10.1.0.2}"))
		f.write("user.yaml", object("VirtualService", "user", "hosts: [cart], http: [{route: [{destination: {host: a.example}}]}]"))
		f.write("subject.yaml", entry("b.example", "{address: 10.1.0.2}"))
		f.expectHeld("db in-use")
		f.expect(compiled.Endpoint, "a.example", "10.1.0.2", "!10.1.0.1")
	})
}

func TestANewPolicyDoesNotWaitForItsProvider(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFolder(t, Options{}, "")
		f.write("subject.yaml", authz("new", "CUSTOM", "/admin", "provider: {name: absent}"))
		f.expectHeld("")
	})
}
