# What is too slow for every night. Run it by hand before a release.
name: Long runs

on:
  schedule:
    - cron: "23 3 * * 0"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  make:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-latest
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        target: [matrix, soak, soak-simulated, mutations, fuzz, nats-oldest, test-ctrlcache-versions, test-ctrlcache-upstream, soak-ctrlcache, test-cluster-race, test-dist, test-image]
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false, fetch-depth: 0} # The version comes from the tags.
      - uses: ./.github/actions/setup
        with:
          purpose: ${{ matrix.target }}
      - name: Allow user namespaces, which Ubuntu restricts
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make ${{ matrix.target }}
        env:
          BASE_IMAGE: alpine:3 # test-image then runs the real base, and not its stand-in.
      - name: Keep the input that failed
        if: failure() && matrix.target == 'fuzz'
        uses: actions/upload-artifact@v4
        with:
          name: fuzz-inputs
          path: "**/testdata/fuzz/**"
