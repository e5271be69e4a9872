name: Set up
description: Go, micromamba, and the caches of both.
inputs:
  purpose:
    description: Keeps apart the caches of jobs that compile or install different things.
    required: true
runs:
  using: composite
  steps:
    - uses: actions/setup-go@v6
      id: go
      # Its own cache has one key for all jobs, so only the first to end would be saved.
      with: {go-version-file: go.mod, cache: false}
    - uses: actions/cache@v4
      with:
        path: |
          ~/go/pkg/mod
          ~/.cache/go-build
          ~/.cache/golangci-lint
        key: go-${{ runner.os }}-${{ runner.arch }}-${{ inputs.purpose }}-${{ steps.go.outputs.go-version }}-${{ hashFiles('go.sum', 'ctrlcache/go.sum', 'test/go.sum', 'deploy/image/go.sum', '.ci/run') }}
    # With it, Kubernetes and the linter come ready built from conda-forge.
    - uses: mamba-org/setup-micromamba@v2
      with:
        init-shell: none
    - uses: actions/cache@v4
      with:
        path: ~/.cache/steadywatch
        key: tools-${{ runner.os }}-${{ runner.arch }}-${{ inputs.purpose }}-${{ hashFiles('Makefile', 'test/controlplane/binaries.go') }}
