# Tools that the machine lacks go into .tools/, which git ignores.
export PATH := $(CURDIR)/.tools/bin:$(PATH)
# Property tests draw the same cases on every run.
export RAPID_SEED ?= 1

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
LDFLAGS := -s -w -X telltale/internal/cli/command.Version=$(VERSION)
# Kustomize's Go plugins are never loaded, and linking them keeps all dead code in a binary that uses cgo.
export GOFLAGS += -tags=kustomize_disable_go_plugin_support
LINTER := .tools/golangci-lint-2.15.0/golangci-lint
CONCURRENT := ./internal/agent/... ./internal/compiler/engine/... ./internal/control/... ./internal/source/...

.PHONY: build demo test race lint tools crds dist images cluster-demo alerts
.PHONY: agreement trace-agreement admission-agreement first-calls soak cluster-soak conformance dashboards migrate tasks fuzz
.PHONY: bench scaling lifecycle metrics-cost sidecar-cost istiod istiod-agreement istiod-cost

build:
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...

demo: build
	examples/demo.sh

REGISTRY ?= registry.example

# The programs are static, since the CNI plugin is copied out of its image onto nodes of any distribution.
images cluster-demo cluster-soak: export CGO_ENABLED ?= 0

images:
	go build -ldflags '$(LDFLAGS)' -o bin/images/ ./cmd/...
	go run ./deploy/image/cmd/images -registry $(REGISTRY) -tag $(VERSION) -envoy "$$(scripts/find-envoy)" $(PROGRAMS)

cluster-demo: tools
	go build -o bin/test/ ./examples/app ./test/node/cmd/node
	$(MAKE) --no-print-directory images REGISTRY=registry.example VERSION=demo PROGRAMS=bin/test/app
	bin/test/node run examples/cluster-demo.sh

# The release that make cluster-soak upgrades from.
RELEASE ?= f8a64fe

cluster-soak: images tools bin/release-$(RELEASE)/bin/telltale
	TELLTALE_BIN=$(CURDIR)/bin/images/telltale TELLTALE_AGENT_BIN=$(CURDIR)/bin/images/telltale-agent \
		go test ./test/cluster -v -count=1 -timeout 1h -run FromInstallToUninstall -upgrade-from $(CURDIR)/bin/release-$(RELEASE)

bin/release-%/bin/telltale:
	mkdir -p bin/release-$*
	git archive $* | tar -x -C bin/release-$*
	cd bin/release-$* && go build -buildvcs=false -o bin/ ./cmd/telltale

# Most tests with real Envoys spend their time waiting, so more run at once than there may be cores.
test: build tools
	TELLTALE_BIN=$(CURDIR)/bin/telltale TELLTALE_AGENT_BIN=$(CURDIR)/bin/telltale-agent go test -timeout 30m -parallel 6 ./...

race: tools
	go test -race -short -timeout 30m $(CONCURRENT)

lint: $(LINTER)
	@unformatted=$$(gofmt -l cmd deploy examples internal test); [ -z "$$unformatted" ] || { echo "run gofmt on: $$unformatted"; exit 1; }
	go vet ./...
	$(LINTER) run

# The seed is one that no rule was tuned on.
agreement: tools
	go test ./internal/compiler/verdict/agreement -v -timeout 30m -run 'Mutants|EnvoyFilters' -mutants 5000 -seed 2026

# 2,000 requests on 50 meshes, none of which the normal tests use.
trace-agreement: build tools
	TELLTALE_BIN=$(CURDIR)/bin/telltale go test ./internal/analysis/trace/agreement -v -count=1 -timeout 30m -meshes 50 -first-seed 4000

# 2,000 first calls on 10 meshes, none of which the normal tests use.
first-calls: build tools
	TELLTALE_BIN=$(CURDIR)/bin/telltale go test ./test/firstcall -v -count=1 -timeout 1h -run AFirstCall -meshes 10 -services 200 -first-seed 100

# What one real sidecar costs, in meshes of up to 10,000 services.
sidecar-cost: build tools
	TELLTALE_BIN=$(CURDIR)/bin/telltale go test ./test/meshload -timeout 0 -run '^$$' -bench Sidecar -benchtime 1x

# The seed is one that the normal tests do not use.
admission-agreement: build tools
	go test ./internal/admission/agreement -v -count=1 -run EarlierVersions -emulate
	TELLTALE_BIN=$(CURDIR)/bin/telltale go test ./test/cluster -v -count=1 -timeout 1h \
		-run 'RefusedPods|MutatedObjects|SubresourcesShow|MutatingPolicies' -admission-rounds 40 -admission-seed 2026

# The figures of docs/differences.md and docs/performance.md. These need istiod's pilot-discovery on PATH.
istiod: istiod-agreement istiod-cost

MESHES ?= 100
# Seeds from 2100 on are ones that nothing was tuned on.
FIRST_SEED ?= 2000
COST ?= .

istiod-agreement: build tools
	TELLTALE_BIN=$(CURDIR)/bin/telltale go test ./test/istiod -v -count=1 -timeout 0 -run Live \
		-meshes $(MESHES) -first-seed $(FIRST_SEED) -keep $(CURDIR)/bin/differing-meshes

istiod-cost: build tools
	TELLTALE_BIN=$(CURDIR)/bin/telltale go test ./test/istiod -timeout 0 -run '^$$' -bench '$(COST)' -benchtime 1x

# istiod 1.29 ignores the TLSRoutes of any later Gateway API.
ISTIOS_GATEWAY_API = sigs.k8s.io/gateway-api@v1.4.1
BESIDE_ISTIO = TELLTALE_BIN=$(CURDIR)/bin/telltale TELLTALE_AGENT_BIN=$(CURDIR)/bin/telltale-agent \
	go test ./test/cluster -v -count=1 -timeout 1h -families ipv4 \
	-istio-bin '$(abspath $(ISTIO_BIN))' -istio-source '$(abspath $(ISTIO_SOURCE))' \
	-gateway-api "$$(go -C / list -m -f '{{.Dir}}' $(ISTIOS_GATEWAY_API))"

# docs/guides/migrate.md beside a live Istio. ISTIO_BIN has pilot-discovery and pilot-agent, and ISTIO_SOURCE is its source archive, unpacked.
# Each test needs a fresh node, and so a run of its own.
migrate: build tools
	$(if $(and $(ISTIO_BIN),$(ISTIO_SOURCE)),,$(error set ISTIO_BIN and ISTIO_SOURCE: see docs/guides/migrate.md))
	go -C / mod download $(ISTIOS_GATEWAY_API)
	$(BESIDE_ISTIO) -run FromIstioAndBack
	$(BESIDE_ISTIO) -run FromARevisionAndBack

# Istio's documented tasks, under that Istio and under telltale. TASKS chooses among test/cluster/testdata/tasks.
tasks: build tools
	$(if $(and $(ISTIO_BIN),$(ISTIO_SOURCE)),,$(error set ISTIO_BIN and ISTIO_SOURCE: see docs/differences.md))
	go -C / mod download $(ISTIOS_GATEWAY_API)
	$(BESIDE_ISTIO) -run 'TasksWorkOnBoth/$(TASKS)'

# The Gateway API's own suite, on a real node. MESH_IMAGE adds the mesh profiles: see docs/conformance.md.
CONFORMANCE ?= .
REPORT ?= $(CURDIR)/bin/conformance-report.yaml

conformance: build tools
	TELLTALE_BIN=$(CURDIR)/bin/telltale TELLTALE_AGENT_BIN=$(CURDIR)/bin/telltale-agent \
		go test ./test/cluster -v -count=1 -timeout 0 -run Conformance \
		-conformance '$(CONFORMANCE)' -mesh-image '$(abspath $(MESH_IMAGE))' \
		-conformance-flags '-conformance-options-file=$(CURDIR)/test/conformance/options.yaml -version=$(VERSION) -report-output=$(REPORT)'

# The times of docs/agent.md, on a node of its own.
lifecycle: build tools
	TELLTALE_BIN=$(CURDIR)/bin/telltale go test ./test/cluster -v -timeout 30m -run NONE -bench Job -benchtime 11x
	TELLTALE_BIN=$(CURDIR)/bin/telltale go test ./test/cluster -v -timeout 30m -run NONE -bench Spread -benchtime 3x

# This needs Prometheus' promtool on PATH.
alerts:
	promtool test rules test/chart/testdata/alerts_test.yaml

# The figures of docs/metrics.md. The first needs prometheus on PATH, and Istio's manifests/addons/dashboards as DASHBOARDS.
dashboards: build tools
	go test ./test/metrics -v -count=1 -run Dashboards \
		-dashboards $(abspath $(or $(DASHBOARDS),$(error set DASHBOARDS to the folder that holds the dashboards)))

metrics-cost: build tools
	TELLTALE_BIN=$(CURDIR)/bin/telltale go test ./test/metrics -run '^$$' -bench Cost -benchtime 10000x

fuzz:
	go test ./internal/model/resource -run '^$$' -fuzz FuzzParse -fuzztime 2m -fuzzminimizetime 1s
	go test ./internal/model/resource/tree -run '^$$' -fuzz FuzzAgreesWithKubectl -fuzztime 2m -fuzzminimizetime 1s

scaling: build
	TELLTALE_BIN=$(CURDIR)/bin/telltale go test ./test/scaling -timeout 0 -run '^$$' -bench . -benchtime 1x

bench: build
	go test -run '^$$' -bench . -benchmem ./internal/...
	TELLTALE_BIN=$(CURDIR)/bin/telltale go test ./test/meshload -timeout 0 -run '^$$' -bench Recompile -benchtime 1x

soak: build tools
	TELLTALE_BIN=$(CURDIR)/bin/telltale go test -v -count=1 -timeout 1h ./test/soak -rollouts 100 -kills 50 -slips 500 -proxies 2000 -churn 10m

# Istio's CustomResourceDefinitions, at the version that telltale is built with.
crds:
	@go mod download istio.io/api
	@cat "$$(go list -m -f '{{.Dir}}' istio.io/api)/kubernetes/customresourcedefinitions.gen.yaml"

PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64

dist:
	scripts/dist $(VERSION) $(PLATFORMS)

tools:
	scripts/find-envoy
	scripts/find-kubernetes
	scripts/find-node
	go -C test/conformance mod download

$(LINTER):
	GOBIN=$(CURDIR)/$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
