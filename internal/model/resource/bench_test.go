package resource

import (
	"fmt"
	"strings"
	"testing"
)

// service is five objects, of the kinds that are most common and that have the most rules.
const service = `apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: s%[1]d, namespace: shop}
spec:
  hosts: [s%[1]d]
  http:
  - match: [{uri: {prefix: /api}}]
    retries: {attempts: 2, perTryTimeout: 2s}
    route: [{destination: {host: s%[1]d, subset: v1, port: {number: 80}}}]
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: s%[1]d, namespace: shop}
spec:
  host: s%[1]d
  trafficPolicy: {connectionPool: {tcp: {connectTimeout: 1s}}, outlierDetection: {interval: 10s}}
  subsets: [{name: v1, labels: {version: v1}}, {name: v2, labels: {version: v2}}]
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: s%[1]d, namespace: shop}
spec:
  selector: {matchLabels: {app: s%[1]d}}
  rules: [{from: [{source: {namespaces: [shop]}}], to: [{operation: {methods: [GET]}}]}]
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: s%[1]d, namespace: shop}
spec:
  hosts: [s%[1]d.example.com]
  resolution: DNS
  ports: [{number: 443, name: https, protocol: TLS}]
---
apiVersion: v1
kind: Service
metadata: {name: s%[1]d, namespace: shop}
spec:
  selector: {app: s%[1]d}
  ports: [{name: http, port: 80}]
---
`

// With -benchtime 1x, the smaller size shows what the first objects of a process cost.
func BenchmarkParse(b *testing.B) {
	for _, objects := range []int{5, 10_000} {
		b.Run(fmt.Sprint(objects), func(b *testing.B) {
			var text strings.Builder
			for i := range objects / 5 {
				fmt.Fprintf(&text, service, i)
			}
			b.SetBytes(int64(text.Len()))
			for b.Loop() {
				if parsed, _ := Parse("in.yaml", []byte(text.String()), Options{}); len(parsed) != objects {
					b.Fatalf("read %d objects", len(parsed))
				}
			}
		})
	}
}
