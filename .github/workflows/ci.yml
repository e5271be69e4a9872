name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  # But for unit-newest, these are .ci/run.
  check:
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - {name: lint, targets: vet lint}
          - {name: unit, targets: test-unit}
          - {name: unit-newest, targets: test-unit-newest}
          - {name: cluster, targets: demo test-cluster}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: ./.github/actions/setup
        with:
          purpose: ${{ matrix.name }}
      - run: .ci/run ${{ matrix.targets }}

  other-systems:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: ./.github/actions/setup
        with: {purpose: dist}
      - run: make dist PLATFORMS=darwin/arm64,windows/amd64
      - run: make image PLATFORMS=linux/arm64

  vulncheck:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      # go.mod names the oldest Go that works, whose standard library has faults that are mended by now.
      - uses: actions/setup-go@v6
        with: {go-version: stable, check-latest: true}
      - run: make vulncheck

  apidiff:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false, fetch-depth: 0} # with the tags
      - uses: actions/setup-go@v6
        with: {go-version-file: go.mod}
      - run: make apidiff
