# Serves all modules: golangci-lint finds it from their folders too.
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
    rules:
      - { linters: [forbidigo], text: whole process, path-except: 'internal/rule/[^/]+\.go' }

  settings:
    exhaustive:
      default-signifies-exhaustive: true
    forbidigo:
      forbid:
        - pattern: ^(fmt\.Print(|f|ln)|print|println)$
        - pattern: ^(os\.(Std.*|Args|Exit|.*[eE]nv.*)|signal\..*|slog\.Default|prometheus\.(Default.*|.*Register))$
          msg: it belongs to the whole process, and a rule must get it from its Spec
    nolintlint:
      require-explanation: true
      require-specific: true

    # Imports point one way: cli → rule → the root → proxy → engine → kube → support.
    # A name that ends in $ is that package alone; any other is a prefix.
    depguard:
      rules:
        support:
          list-mode: lax
          files: ["**/internal/support/**", "!$test"]
          allow: [github.com/steadywatch/steadywatch/internal/support]
          deny: &upwards
            - { pkg: github.com/steadywatch/steadywatch, desc: a layer imports only itself and those below it }
        kube:
          list-mode: lax
          files: ["**/internal/kube/**", "!$test"]
          allow:
            - github.com/steadywatch/steadywatch/internal/support
            - github.com/steadywatch/steadywatch/internal/kube
          deny: *upwards
        engine:
          list-mode: lax
          files: ["**/internal/engine/**", "!$test"]
          allow:
            - github.com/steadywatch/steadywatch/internal/support
            - github.com/steadywatch/steadywatch/internal/kube
            - github.com/steadywatch/steadywatch/internal/engine
          deny: *upwards
        proxy-and-root:
          list-mode: lax
          files: ["${config-path}/*.go", "**/internal/proxy/**", "!$test"]
          allow:
            - github.com/steadywatch/steadywatch/internal/support
            - github.com/steadywatch/steadywatch/internal/kube
            - github.com/steadywatch/steadywatch/internal/engine
            - github.com/steadywatch/steadywatch/internal/proxy
          deny: *upwards
        rule:
          list-mode: lax
          files: ["**/internal/rule/**", "!$test"]
          deny:
            - { pkg: github.com/steadywatch/steadywatch/internal/cli, desc: the command line fills in a rule }
            - { pkg: github.com/steadywatch/steadywatch/internal/drill, desc: it belongs to the command }
            - { pkg: github.com/spf13, desc: flags belong to internal/cli }
        # What a program pays for by importing the root package.
        library:
          list-mode: lax
          files: ["${config-path}/*.go", "**/internal/{support,kube,engine,proxy}/**", "!$test"]
          deny:
            - { pkg: k8s.io/client-go/kubernetes, desc: the typed clientset links every API group }
            - { pkg: k8s.io/client-go/discovery, desc: it links every API group and OpenAPI }
            - { pkg: k8s.io/client-go/informers, desc: it links every API group }
            - { pkg: k8s.io/cli-runtime, desc: it belongs to the command }
            - { pkg: github.com/spf13, desc: it belongs to the command }
            - { pkg: cel.dev, desc: CEL belongs to internal/rule/expr }
            - { pkg: github.com/google/cel-go, desc: CEL belongs to internal/rule/expr }
            - { pkg: k8s.io/apiserver, desc: its CEL libraries belong to internal/rule/expr }
            - { pkg: go.etcd.io/bbolt, desc: bbolt belongs to filestore }
            - { pkg: github.com/nats-io, desc: NATS belongs to internal/rule }
            - { pkg: github.com/prometheus, desc: Prometheus belongs to metrics }
        product:
          list-mode: lax
          files: [$all, "!$test", "!**/internal/testkit/**", "!**/steadywatchtest/**", "!${config-path}/{test,ctrlcache}/**"]
          deny:
            - { pkg: github.com/steadywatch/steadywatch/steadywatchtest, desc: it is for tests }
            - { pkg: github.com/steadywatch/steadywatch/internal/testkit, desc: it is for tests }
            - { pkg: k8s.io/client-go/kubernetes, desc: it links every API group }
            - { pkg: k8s.io/client-go/tools/leaderelection, desc: it links every API group }
        # A user may combine it with a later root module, so it depends on little that is internal.
        ctrlcache:
          list-mode: lax
          files: ["${config-path}/ctrlcache/**", "!$test"]
          allow:
            - github.com/steadywatch/steadywatch$
            - github.com/steadywatch/steadywatch/metrics$
            - github.com/steadywatch/steadywatch/internal/kube$
            - github.com/steadywatch/steadywatch/internal/kube/discovery$
          deny:
            - { pkg: github.com/steadywatch/steadywatch, desc: a later release of the root module may change it }
        root-module:
          list-mode: lax
          files: [$all, "!${config-path}/{test,ctrlcache}/**"]
          deny:
            - { pkg: go.etcd.io/etcd, desc: etcd is a dependency of test/ only }
            - { pkg: github.com/nats-io/nats-server, desc: the NATS server is a dependency of test/ only }
            - { pkg: sigs.k8s.io/controller-runtime, desc: it is a dependency of ctrlcache/ and test/ only }
