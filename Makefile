# The tests need Go, make, git, bash and openssl. What else a target needs, it installs
# in the user's cache. KUBERNETES_VERSION=1.30 chooses the server for test and demo.

GOLANGCI_LINT_VERSION := 2.12.2
GORELEASER_VERSION := 2.11.2
KO_VERSION := 0.18.1

ifeq ($(shell go env GOHOSTOS),darwin)
CACHE := $(HOME)/Library/Caches/steadywatch
else
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/steadywatch
endif
LINT := $(CACHE)/golangci-lint-$(GOLANGCI_LINT_VERSION)/bin/golangci-lint
GORELEASER := $(CACHE)/goreleaser-$(GORELEASER_VERSION)/bin/goreleaser
KO := $(CACHE)/ko-$(KO_VERSION)/bin/ko

# Its cache names files by their full path, so another checkout's entries lose their nolint comments.
export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache

# The race detector needs a C compiler, and Go turns cgo off where there is none.
RACE ?= $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)

# go.mod has the oldest versions that work. After this, a command uses the newest.
NEWEST := GOWORK='$(CURDIR)/newest.work'

.PHONY: build demo dist image test test-unit test-unit-newest test-cluster test-cluster-oldest test-nightly test-cluster-race test-dist test-image test-pods
.PHONY: matrix soak soak-simulated mutations fuzz kills mirror-campaign failovers nats-oldest clients failures languages kopf drills bench bench-features bench-state bench-nats bench-delivery bench-memory bench-proxy bench-cache lint vet vulncheck apidiff
.PHONY: test-ctrlcache-versions test-ctrlcache-upstream soak-ctrlcache bench-ctrlcache

build:
	$(NEWEST) go build -o bin/steadywatch ./cmd/steadywatch

# PLATFORMS=linux/amd64 narrows it. VERSION=v1.2.3 stands in for git describe.
# The same source, version and Go release give the same bytes.
dist: $(GORELEASER)
	$(NEWEST) .ci/dist $(GORELEASER)

# An OCI layout of one stage of deploy/Containerfile. PLATFORMS and VERSION are as for dist.
# BASE_IMAGE=mirror.example/alpine:3 stands in for the stage's FROM; with a digest, it pins it.
VARIANT ?= plain
LAYOUT ?= bin/image/$(VARIANT)
image: $(KO)
	go -C deploy/image build -o ../../bin/build-image .
	version=$$(.ci/version) && $(NEWEST) bin/build-image -ko '$(KO)' -version $$version \
		-variant '$(VARIANT)' -base '$(BASE_IMAGE)' -platforms '$(PLATFORMS)' -layout '$(LAYOUT)'

test: test-unit test-cluster

# These packages mostly compute, and take eight times as long under the race detector. So test-unit
# gives it only their tests of concurrent use, while test-unit-newest gives it all.
COMPUTING := ./faults/internal/frame ./internal/drill ./internal/engine/ledger ./internal/kube/codec ./internal/kube/wire \
	./internal/rule/expr ./internal/rule/output ./internal/testkit/sample
test-unit: RACED = $(filter-out $(addprefix %,$(COMPUTING:.%=%)),$(shell go list ./...))
test-unit-newest: RACED = ./...
test-unit-newest: VERSIONS = $(NEWEST)

# They give way to the tests on a real server, which keep real time, under make --jobs.
# Tests of hundreds of streams would take minutes under the race detector.
test-unit test-unit-newest:
	@$(VERSIONS) nice go test $(RACE) -vet=off -timeout 20m -skip AtScale $(RACED)
	$(VERSIONS) nice go test $(RACE) -vet=off -run 'Concurrent|DoNotFlood|Quick' ./internal/drill ./internal/rule/expr
	$(VERSIONS) nice go -C ctrlcache test $(RACE) -vet=off ./...
	$(VERSIONS) nice go test -vet=off $(COMPUTING)
	$(NEWEST) nice go test -vet=off -run AtScale ./internal/simtest

# These packages are too slow for every change. vet and lint still cover them.
NIGHTLY := ./clients ./deploy ./drills ./install ./limits ./servers ./soak

COMMAND := bin/steadywatch

test-cluster: PACKAGES = $(filter-out $(NIGHTLY),$(sort $(patsubst test/%/,./%,$(dir $(wildcard test/*/*_test.go test/*/*/*_test.go)))))
test-nightly: PACKAGES = $(NIGHTLY)
test-cluster-race: PACKAGES = ./...
test-cluster-race: CLUSTER_FLAGS = -race

# These tests mostly wait, so many share a server at once. The packages are compiled
# together and run in turn, so the time printed for each is its own. The server is
# no input that Go can see, so results are not cached.
test-cluster test-nightly test-cluster-race: build
	go -C test list $(CLUSTER_FLAGS) -test -export $(PACKAGES) >/dev/null
	STEADYWATCH_TEST_COMMAND='$(CURDIR)/$(COMMAND)' \
		go -C test test $(CLUSTER_FLAGS) -vet=off -count=1 -p 1 -parallel 128 -timeout 15m $(PACKAGES)

# The tests of the command, with what go install builds.
test-cluster-oldest:
	go build -o bin/oldest/steadywatch ./cmd/steadywatch
	$(MAKE) --no-print-directory test-cluster COMMAND=bin/oldest/steadywatch PACKAGES=./command

# Builds and checks every archive, and a program in a module cache of its own: minutes the first time.
test-dist:
	go -C test test -count=1 -v -timeout 60m -run 'TestArchive|TestLibrary' ./install -dist -platforms all

# Builds each variant, and runs the manifests in its root file system. Needs Linux with user namespaces.
# PLATFORMS narrows it. Without BASE_IMAGE=alpine:3, this machine's sh stands in for Alpine.
test-image: $(KO)
	go -C deploy/image test -count=1 .
	go -C test test -count=1 -v -timeout 60m -parallel 128 ./deploy -image

# Injected Pods in Linux namespaces. test-nightly runs client-go; this adds Python and Helm, which need micromamba, and the kopf on PATH.
test-pods:
	go -C test test -count=1 -v -parallel 128 -run 'TestInCluster|TestHelm' ./deploy -all

# KUBEBUILDER_ASSETS would put one server in the place of all.
KUBERNETES_VERSIONS := 1.24 1.30 1.34
matrix:
	@failed=; for version in $(KUBERNETES_VERSIONS); do \
		echo "== Kubernetes $$version"; \
		KUBEBUILDER_ASSETS= KUBERNETES_VERSION=$$version $(MAKE) --no-print-directory test-cluster PACKAGES=./... || failed="$$failed $$version"; \
	done; \
	if [ -n "$$failed" ]; then echo "== failed on$$failed"; exit 1; fi

# The oldest that ctrlcache/go.mod allows, and the newest of each later minor version.
CONTROLLER_RUNTIME_NEWEST = $(shell go -C test list -m -f '{{.Version}}' sigs.k8s.io/controller-runtime)
CONTROLLER_RUNTIME_VERSIONS = v0.22.0 v0.23.3 v0.24.1 $(CONTROLLER_RUNTIME_NEWEST)
test-ctrlcache-versions:
	@failed=; for version in $(CONTROLLER_RUNTIME_VERSIONS); do \
		.ci/controller-runtime $$version ./controller github.com/steadywatch/steadywatch/ctrlcache || failed="$$failed $$version"; \
	done; \
	if [ -n "$$failed" ]; then echo "== failed on$$failed"; exit 1; fi

# controller-runtime's own tests of its cache, against ours. CONTROLLER_RUNTIME=v0.22.0 takes those of another version.
CONTROLLER_RUNTIME = $(CONTROLLER_RUNTIME_NEWEST)
test-ctrlcache-upstream:
	.ci/controller-runtime $(CONTROLLER_RUNTIME) -v -run TestUpstreamSuite ./controller -upstream

# Beside the stock cache. test-cluster plays two rounds.
soak-ctrlcache:
	go -C test test -count=1 -v -timeout 0 -run 'TestCampaign|TestRestarts' ./controller -for 15m $(SOAK)

# An hour. SOAK='-seed N' plays a failure's schedule again.
soak:
	go -C test test -count=1 -v -timeout 0 -run TestSoak ./soak -for 1h -faults 1000 $(SOAK)

soak-simulated:
	go test -count=1 -v -timeout 0 ./internal/simtest -days 30 $(SOAK)

mutations:
	go -C test run ./mutate

# Go fuzzes one target at a time. test-unit runs only the seeds. Unless told otherwise,
# Go spends up to a minute shrinking each input that reaches new code.
FUZZTIME ?= 30s
FUZZ_PACKAGES ?= ./...
fuzz:
	@set -e; for package in $$(go list $(FUZZ_PACKAGES)); do \
		targets=$$(go test -list '^Fuzz' $$package); \
		for target in $$(echo "$$targets" | grep '^Fuzz'); do \
			echo "== $$package $$target"; \
			go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 100x $$package; \
		done; \
	done

# test-cluster makes a few of these.
kills:
	go -C test test -count=1 -v -timeout 30m -run 'TestKill|TestHangingHooks' ./command -kills 200 -long

# test-cluster plays a few rounds.
mirror-campaign:
	go -C test test -count=1 -v -timeout 30m -run TestMirrorCampaign ./command -mirror-rounds 500

# test-cluster makes one of each kind, without alerts, and does not time them.
failovers:
	go -C test test -count=1 -v -timeout 30m -run TestFailovers ./command -long

# The tests of NATS, with the oldest server that is supported in place of the newest.
NATS_SERVER := github.com/nats-io/nats-server/v2
NATS_TESTS = $(shell sed -n 's/^func \(Test[[:alnum:]]*\).*/\1/p' test/command/nats_*_test.go | paste -s -d '|' -)
nats-oldest:
	mkdir -p bin/$@ && cp test/go.mod test/go.sum bin/$@
	go -C test mod edit -modfile ../bin/$@/go.mod -replace $(NATS_SERVER)=$(NATS_SERVER)@v2.10.22
	go -C test test -modfile ../bin/$@/go.mod -mod=mod -count=1 -run '^($(NATS_TESTS)|TestFailovers)$$' ./command

# test-nightly runs the clients that need only Go. The others need micromamba.
# CLIENTS='-only traefik,node' narrows the first.
clients: TEST = TestClients
failures: TEST = TestFiveFailures
languages: TEST = TestLanguages
clients failures languages:
	go -C test test -count=1 -v -timeout 30m -parallel 8 -run $(TEST) ./clients -all $(CLIENTS)

# Needs a kopf on PATH, as failures does.
kopf:
	go -C test test -count=1 -v -timeout 30m -run TestKopf ./clients -kopf 20

# Needs micromamba and Kopf. DRILLS='-clients node -choose --only=stall -traffic /tmp/traffic' shows what lies behind a verdict.
drills:
	go -C test test -count=1 -v -timeout 90m -run TestRealClients ./drills -all $(DRILLS)

# About half an hour, on an idle Linux machine. BENCH='-only ^idle' measures only the idle server.
bench:
	go -C test run ./bench -chart ../docs/performance.svg $(BENCH)

# About ten minutes, on Linux. The command is built as for a release.
bench-memory:
	$(NEWEST) CGO_ENABLED=0 go build -trimpath -ldflags '-s -w' -o bin/released/steadywatch ./cmd/steadywatch
	STEADYWATCH_TEST_COMMAND='$(CURDIR)/bin/released/steadywatch' go -C test test -run '^$$' -bench . -benchtime 1x -timeout 30m ./limits

# About a quarter of an hour. BENCH='-only pods/name' narrows it.
bench-features:
	go -C test run ./bench -features -rounds 3 $(BENCH)

bench-proxy:
	go -C test test -run '^$$' -bench Proxy -benchtime 5s ./command

bench-ctrlcache:
	go -C test run ./bench -only '^(stock|healed)-cache' $(BENCH)

bench-cache:
	go -C test test -count=1 -run '^$$' -bench . -benchtime 1x -timeout 30m ./cachebench

bench-state:
	go -C test test -run '^$$' -bench Start -benchtime 3x -timeout 30m ./command

bench-nats:
	go -C test run ./bench -features -only '/(nats|body)' $(BENCH)

bench-delivery:
	go -C test test -run '^$$' -bench Webhook -benchtime 1x ./command
	go test -run '^$$' -bench Timer ./internal/engine/alert

demo: build
	go -C test build -o ../bin/demo ./demo
	bin/demo bin/steadywatch

# With the newest versions, these two share their work between the modules. They also
# show that the unit tests compile there.
lint: $(LINT)
	$(NEWEST) $(LINT) run ./... ./ctrlcache/...
	cd test && $(LINT) run ./...
	cd deploy/image && $(LINT) run

vet:
	$(NEWEST) go vet ./... ./ctrlcache/...
	go -C test vet ./...
	go -C deploy/image vet

# Checks the versions that are released. Needs the Go vulnerability database, over the network.
vulncheck:
	$(NEWEST) go run golang.org/x/vuln/cmd/govulncheck@v1.11.0 ./... ./ctrlcache/...

# Against the newest v* tag, or BASE=ref.
apidiff:
	.ci/apidiff $(BASE)

$(LINT): TOOL_VERSION = $(GOLANGCI_LINT_VERSION)
$(LINT): TOOL_PACKAGE = github.com/golangci/golangci-lint/v2/cmd/golangci-lint
$(GORELEASER): TOOL_VERSION = $(GORELEASER_VERSION)
$(GORELEASER): TOOL_PACKAGE = github.com/goreleaser/goreleaser/v2
$(KO): TOOL_VERSION = $(KO_VERSION)
$(KO): TOOL_PACKAGE = github.com/google/ko

# conda-forge has them built already; compiling one takes minutes.
$(LINT) $(GORELEASER) $(KO):
	if command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix $(dir $(@D)) --override-channels -c conda-forge $(@F)=$(TOOL_VERSION); \
	else \
		GOBIN=$(@D) go install $(TOOL_PACKAGE)@v$(TOOL_VERSION); \
	fi
