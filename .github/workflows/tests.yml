name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: make demo
      - run: make cpu-torch
      - name: Fetch the gold
        run: |
          DNLI_BENCH_CACHE="$RUNNER_TEMP/cache" .venv/bin/dnli-bench tasks fetch
          DNLI_BENCH_CACHE="$RUNNER_TEMP/cache" .venv/bin/dnli-bench audit openbookqa --experiment coverage
      - run: DNLI_BENCH_DATA="$RUNNER_TEMP/cache/data" make test
