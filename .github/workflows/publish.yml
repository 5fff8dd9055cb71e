name: Publish the leaderboard

on:
  push:
    branches: [main]

permissions: {}

concurrency:
  group: leaderboard

jobs:
  regenerate:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          ref: main
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install .
      - run: dnli-bench leaderboard
      - name: Commit the board if it changed
        run: |
          git add leaderboard
          if ! git diff --cached --quiet; then
            git -c user.name="github-actions[bot]" -c user.email="41898282+github-actions[bot]@users.noreply.github.com" \
              commit -m "Regenerate the leaderboard"
            git push
          fi
      - uses: actions/upload-pages-artifact@v3
        with:
          path: leaderboard

  publish:
    needs: regenerate
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v4
