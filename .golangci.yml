# Serves both modules: golangci-lint finds it from test/ too.
version: "2"

run:
  tests: true

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofumpt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/steadywatch/steadywatch]

linters:
  default: standard
  enable:
    - bodyclose
    - containedctx
    - depguard
    - errname
    - errorlint
    - exhaustive
    - forbidigo
    - gocritic
    - godoclint
    - misspell
    - modernize
    - nilerr
    - noctx
    - nolintlint
    - revive
    - sloglint
    - thelper
    - unparam
    - usetesting

  exclusions:
    presets: [std-error-handling]

  settings:
    exhaustive:
      default-signifies-exhaustive: true
    nolintlint:
      require-explanation: true
      require-specific: true

    # Imports point one way: cli → root → stream → ledger, api → wire.
    # A name that ends in $ is that package alone; any other is a prefix.
    depguard:
      rules:
        # What a program pays for by importing the root package.
        library:
          list-mode: lax
          files:
            - "${config-path}/*.go"
            - "**/internal/{api,health,ledger,proxy,resolve,stream,wire}/**"
            - "!$test"
          deny:
            - { pkg: k8s.io/client-go/kubernetes, desc: the typed clientset links every API group }
            - { pkg: k8s.io/client-go/discovery, desc: it links every API group and OpenAPI }
            - { pkg: k8s.io/client-go/informers, desc: it links every API group }
            - { pkg: k8s.io/cli-runtime, desc: it belongs to the command }
            - { pkg: github.com/spf13, desc: it belongs to the command }
            - { pkg: cel.dev, desc: CEL belongs to internal/expr }
            - { pkg: github.com/google/cel-go, desc: CEL belongs to internal/expr }
            - { pkg: k8s.io/apiserver, desc: its CEL libraries belong to internal/expr }
            - { pkg: go.etcd.io/bbolt, desc: bbolt belongs to filestore }
            - { pkg: github.com/nats-io, desc: NATS belongs to the sinks and internal/natsstore }
            - { pkg: github.com/prometheus, desc: Prometheus belongs to metrics }
            - { pkg: github.com/steadywatch/steadywatch/faults, desc: it is for tests and drills }
            - { pkg: github.com/steadywatch/steadywatch/filestore, desc: it imports the library }
            - { pkg: github.com/steadywatch/steadywatch/metrics, desc: it imports the library }
            - { pkg: github.com/steadywatch/steadywatch/internal/check, desc: it is for tests and drills }
            - { pkg: github.com/steadywatch/steadywatch/internal/cli, desc: it imports the library }
            - { pkg: github.com/steadywatch/steadywatch/internal/drill, desc: it belongs to the command }
            - { pkg: github.com/steadywatch/steadywatch/internal/expr, desc: it belongs to the command }
            - { pkg: github.com/steadywatch/steadywatch/internal/natsstore, desc: it belongs to the command }
            - { pkg: github.com/steadywatch/steadywatch/internal/sink, desc: it belongs to the command }
        engine:
          list-mode: lax
          files: ["**/internal/{api,ledger,resolve,stream,wire}/**", "!$test"]
          deny:
            - { pkg: github.com/steadywatch/steadywatch$, desc: the root package imports the engine }
        below-stream:
          list-mode: lax
          files: ["**/internal/{api,ledger}/**", "!$test"]
          allow: [github.com/steadywatch/steadywatch/internal/wire, github.com/steadywatch/steadywatch/internal/backoff]
          deny:
            - { pkg: github.com/steadywatch/steadywatch, desc: api and ledger build on wire alone }
        wire:
          list-mode: lax
          files: ["**/internal/wire/**", "!$test"]
          deny:
            - { pkg: github.com/steadywatch/steadywatch, desc: wire is the lowest layer }
        root-module:
          list-mode: lax
          files: [$all, "!${config-path}/test/**"]
          deny:
            - { pkg: go.etcd.io/etcd, desc: etcd is a dependency of test/ only }
            - { pkg: github.com/nats-io/nats-server, desc: the NATS server is a dependency of test/ only }
            - { pkg: sigs.k8s.io/controller-runtime, desc: peers are dependencies of test/ only }
