# The tests that are too slow for every change.
name: Nightly

on:
  schedule:
    - cron: "41 2 * * *"
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  nightly:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        target: [test-nightly, test-unit-newest, test-cluster-oldest]
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false, fetch-depth: 0} # with the commit that ctrlcache requires
      - uses: ./.github/actions/setup
        with:
          purpose: ${{ matrix.target }}
      - name: Allow user namespaces, which Ubuntu restricts
        if: matrix.target == 'test-nightly'
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run ${{ matrix.target }}
