# The tests on a real server that are too slow for every change.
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
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: ./.github/actions/setup
        with: {purpose: nightly}
      - run: .ci/run test-nightly
