name: Score entries

on:
  pull_request:
    paths: ["submissions/**"]

permissions:
  contents: read

jobs:
  score:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      # The code is the base branch's. From the pull request, only submissions/ is read, as data.
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
          persist-credentials: false
      - uses: actions/checkout@v4
        with:
          path: proposed
          sparse-checkout: submissions
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install ./base
      - name: Validate and score the changed entries
        run: base/scripts/score_changed.sh base/submissions proposed/submissions >>"$GITHUB_STEP_SUMMARY"
