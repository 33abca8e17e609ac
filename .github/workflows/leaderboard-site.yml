name: Build the leaderboard site

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: pages

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install ".[docs]"
      # Set the repository variable REVEAL_SEALED to true once every sealed challenge among the entries has ended.
      - run: >-
          delensbench leaderboard build --out site --manual-url manual/ --repository-url "$REPOSITORY_URL"
          ${{ vars.REVEAL_SEALED == 'true' && '--reveal-sealed' || '' }}
        env:
          REPOSITORY_URL: ${{ github.server_url }}/${{ github.repository }}
      - run: mkdocs build --strict --site-dir site/manual
      - uses: actions/upload-pages-artifact@v5
        with:
          path: site

  deploy:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v5
