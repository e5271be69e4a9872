name: Set up
description: Go, micromamba, and the caches of both.
inputs:
  purpose:
    description: Keeps apart the caches of jobs that install different programs.
    required: true
runs:
  using: composite
  steps:
    - uses: actions/setup-go@v6
      with:
        go-version-file: go.mod
        cache-dependency-path: |
          go.sum
          test/go.sum
    # With it, Kubernetes and the linter come ready built from conda-forge.
    - uses: mamba-org/setup-micromamba@v2
      with:
        init-shell: none
    - uses: actions/cache@v4
      with:
        path: ~/.cache/steadywatch
        key: tools-${{ runner.os }}-${{ runner.arch }}-${{ inputs.purpose }}-${{ hashFiles('Makefile', 'test/controlplane/binaries.go') }}
