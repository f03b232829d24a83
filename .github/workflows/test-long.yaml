# `make test-long` with a fresh seed every night. Each suite has a job, and its log names the seed.
name: test-long
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      seed:
        description: The seed of a run to repeat. Leave it empty for a fresh one.
permissions:
  contents: read
defaults:
  run:
    shell: bash

jobs:
  suite:
    strategy:
      fail-fast: false
      matrix:
        suite: [heavy, histories, migrations, failovers, node-faults, chaos, properties, upgrade]
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    # The testbed needs Debian and root. Its overlay mounts cannot be on the container's own overlay.
    container:
      image: rust:1.95-bookworm
      options: --privileged --cgroupns host
      volumes: [/var/cache/testbed, /var/tmp]
    env:
      CARGO_INCREMENTAL: "0"
      SEED: ${{ inputs.seed }}
    steps:
      - uses: actions/checkout@v4
        with:
          # The suite `upgrade` builds an earlier release.
          fetch-depth: 0
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: rustup component add clippy
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: make test-long SUITES=${{ matrix.suite }}
