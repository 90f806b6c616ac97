# Runs every tier of tests: each night, on request, and before a release.
name: test-all
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
  workflow_call:
permissions:
  contents: read

jobs:
  test-all:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # The tests install Debian's packages, and their kubelet makes namespaces and mounts of its own.
    container:
      image: rust:1.95.0-bookworm
      options: --privileged --init --cgroupns host
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: rustup component add clippy rustfmt
      # The runner's user made the checkout, and `cargo install --git` reads it as root.
      - run: git config --global --add safe.directory '*'
      - run: .ci/run all
