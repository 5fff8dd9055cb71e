# A GitHub workflow that publishes your own board. Copy it to .github/workflows/, and set the source of Pages to Actions.
# It reads private gold into gold/ with the secret GOLD_TOKEN.
name: Publish the board

on:
  push:
    branches: [main]

permissions:
  contents: read
  pages: write
  id-token: write

jobs:
  publish:
    runs-on: ubuntu-latest
    environment: github-pages
    steps:
      - uses: actions/checkout@v7
      - uses: actions/checkout@v7
        with:
          repository: YOUR-LAB/private-gold
          token: ${{ secrets.GOLD_TOKEN }}
          path: gold
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: pip install "git+https://github.com/OWNER/dnli-bench" # the repository that you installed from
      - run: dnli-bench leaderboard --repository "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - uses: actions/upload-pages-artifact@v5
        with:
          path: leaderboard
      - uses: actions/deploy-pages@v5
