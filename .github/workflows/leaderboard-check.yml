name: Check leaderboard entries

on:
  pull_request:
    paths: ["leaderboard/**"]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      # The checker comes from the target branch. Only the entries are taken from the pull request, as data.
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
          persist-credentials: false
      - uses: actions/checkout@v4
        with:
          path: proposed
          sparse-checkout: leaderboard/entries
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install ./base
      - name: Check
        env:
          FROM_FORK: ${{ github.event.pull_request.head.repo.full_name != github.repository }}
        run: |
          submitted=()
          for entry in proposed/leaderboard/entries/*.json; do
            if [ "$FROM_FORK" = true ] && ! cmp -s "$entry" "base/${entry#proposed/}"; then
              submitted+=(--submitted "$entry")
            fi
          done
          delensbench leaderboard check --entries proposed/leaderboard/entries "${submitted[@]}"
