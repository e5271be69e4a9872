# Every target needs only Go and make. What else it needs, it installs in the
# user's cache. KUBERNETES_VERSION=1.30 chooses the server for test and demo.

GOLANGCI_LINT_VERSION := 2.12.2

ifeq ($(shell go env GOHOSTOS),darwin)
CACHE := $(HOME)/Library/Caches/steadywatch
else
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/steadywatch
endif
LINT_DIR := $(CACHE)/golangci-lint-$(GOLANGCI_LINT_VERSION)
LINT := $(LINT_DIR)/bin/golangci-lint

# The race detector needs a C compiler, and Go turns cgo off where there is none.
RACE ?= $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)

.PHONY: build test test-unit test-cluster kills failovers clients drills bench bench-state bench-nats demo lint vet

build:
	go build -o bin/steadywatch ./cmd/steadywatch

test: test-unit test-cluster

test-unit:
	go test $(RACE) ./...

# These tests mostly wait, so many share a server at once. Each package starts
# its own, so packages take turns. The server is no input that Go can see, so
# results are not cached.
test-cluster:
	go -C test test $(RACE) -count=1 -p 1 -parallel 128 -timeout 15m ./...

# test-cluster makes a few of these.
kills:
	go -C test test -count=1 -v -timeout 30m -run TestKill ./state -kills 200

# test-cluster makes one of each kind, and does not time them.
failovers:
	go -C test test -count=1 -v -timeout 30m -run TestFailovers ./failover -long

# test-cluster runs the clients that need only Go. The others need micromamba.
clients:
	go -C test test -count=1 -v -timeout 30m -run TestClients ./clients -all

# Needs micromamba too. DRILLS='-only stall -traffic /tmp/traffic' shows what lies behind a verdict.
drills:
	go -C test test -count=1 -v -timeout 30m -run TestRealClients ./drills -all $(DRILLS)

# About twenty minutes, on an idle Linux machine.
bench:
	go -C test run ./bench -chart ../docs/performance.svg $(BENCH)

bench-state:
	go -C test test -run '^$$' -bench . -benchtime 3x -timeout 30m ./state

bench-nats:
	go -C test test -run '^$$' -bench . -benchtime 25x ./nats

demo: build
	go -C test build -o ../bin/demo ./demo
	bin/demo bin/steadywatch

lint: $(LINT)
	$(LINT) run ./...
	cd test && $(LINT) run ./...

vet:
	go vet ./...
	go -C test vet ./...

# conda-forge has it built already; compiling it takes minutes.
$(LINT):
	if command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix $(LINT_DIR) --override-channels -c conda-forge golangci-lint=$(GOLANGCI_LINT_VERSION); \
	else \
		GOBIN=$(LINT_DIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT_VERSION); \
	fi
