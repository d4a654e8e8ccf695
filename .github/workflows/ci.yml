# Each push runs the checks of .ci/run, as three jobs. Once a week, and on request, each part of
# scripts/check-all runs as a job of its own.
name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: '17 3 * * 0'
  workflow_dispatch:

permissions:
  contents: read

jobs:
  plan:
    runs-on: ubuntu-latest
    outputs:
      parts: ${{ steps.list.outputs.parts }}
    steps:
      - uses: actions/checkout@v4
      - id: list
        run: |
          case $GITHUB_EVENT_NAME in
            push | pull_request)
              printf '%s\n' 'tests snippets' 'layering lint' 'quick_compose quick_asan quick_tsan' ;;
            *) scripts/check-all --list ;;
          esac | jq --raw-input . | jq --slurp --compact-output . | sed 's/^/parts=/' >>"$GITHUB_OUTPUT"

  check:
    name: ${{ matrix.parts }}
    needs: plan
    strategy:
      fail-fast: false
      matrix:
        parts: ${{ fromJSON(needs.plan.outputs.parts) }}
    runs-on: ubuntu-latest
    container:
      image: debian:12
      # ThreadSanitizer turns address randomisation off, and the clusters' tests make network
      # namespaces. A container may do neither by default.
      options: --privileged
    timeout-minutes: 180
    env:
      PARTS: ${{ matrix.parts }}
      CMAKE_GENERATOR: Ninja
      CCACHE_MAXSIZE: 400M
    steps:
      - run: apt-get update -qq && apt-get install -y -qq bzip2 ccache git ninja-build python3 zstd
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: ~/.cache/ccache
          key: ccache-${{ matrix.parts }}-${{ github.sha }}
          restore-keys: ccache-${{ matrix.parts }}-
      - if: matrix.parts == 'spark'
        run: scripts/get-data video
      - shell: bash
        run: |
          git config --global --add safe.directory "$PWD"
          read -ra parts <<<"$PARTS"
          SENNIT_DATA=$PWD/data scripts/check-all "${parts[@]}"
