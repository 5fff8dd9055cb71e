name: Score entries

on:
  pull_request:
    paths: ["submissions/**"]

permissions:
  contents: read

jobs:
  score:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      # The code is the base branch's. From the pull request, only submissions/ is read, as data.
      - uses: actions/checkout@v7
        with:
          path: proposed
          sparse-checkout: submissions
          fetch-depth: 2
          persist-credentials: false
      # The merge's own parent: against any other commit, entries merged meanwhile would seem new or removed.
      - id: base
        run: echo "sha=$(git -C proposed rev-parse HEAD^1)" >>"$GITHUB_OUTPUT"
      - uses: actions/checkout@v7
        with:
          ref: ${{ steps.base.outputs.sha }}
          path: base
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: pip install ./base
      - name: Check and score the changed entries
        run: base/scripts/score_changed.sh base/submissions proposed/submissions >>"$GITHUB_STEP_SUMMARY"
      - name: Install the CPU build of torch
        if: hashFiles('proposed/submissions/**/predictor.json') != ''
        run: |
          pip install uv
          uv pip install --system --torch-backend cpu "./base[baselines]"
      - name: Rerun their predictors
        run: base/scripts/score_changed.sh base/submissions proposed/submissions --verify >>"$GITHUB_STEP_SUMMARY"
