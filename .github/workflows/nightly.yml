name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      time:
        description: Budget of each shard, such as 5m
        default: 30m
      seed:
        description: Seed, to repeat an earlier night
        required: false

permissions:
  contents: read

env:
  NIGHTLY_SEED: ${{ inputs.seed || github.run_id }}
  NIGHTLY_FLAGS: --all --time ${{ inputs.time || '30m' }}
  NIGHTLY_SHARDS: 4

jobs:
  fuzz:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        suite: [builtin-eager, builtin-export, builtin-source, builtin-source-export, x2paddle]
        shard: [1, 2, 3, 4] # Up to NIGHTLY_SHARDS.
    env:
      STORE: store-${{ matrix.suite }}-${{ matrix.shard }}-
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0 # For the accepted converter, and for bisecting.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install .
      - uses: actions/cache/restore@v4
        with:
          path: reports/nightly/shards
          key: ${{ env.STORE }}${{ github.run_id }}
          restore-keys: ${{ env.STORE }}
      - run: scripts/nightly.sh fuzz ${{ matrix.suite }} ${{ matrix.shard }}
      - uses: actions/cache/save@v4
        if: always()
        with:
          path: reports/nightly/shards
          key: ${{ env.STORE }}${{ github.run_id }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: shard-${{ matrix.suite }}-${{ matrix.shard }}
          path: reports/nightly/shards
          overwrite: true
          retention-days: 3

  slow-tests:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install -e ".[dev]"
      - run: pytest -m slow

  merge:
    needs: fuzz
    if: ${{ !cancelled() }} # The other shards' findings matter even if one was lost.
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install .
      - uses: actions/download-artifact@v5
        with:
          pattern: shard-*
          merge-multiple: true
          path: reports/nightly/shards
      - run: scripts/nightly.sh merge
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: reports
          path: reports/nightly/merged
          overwrite: true
