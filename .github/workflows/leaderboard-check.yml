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
      - uses: actions/checkout@v6
        with:
          path: proposed
          fetch-depth: 2
          sparse-checkout: leaderboard/entries
          persist-credentials: false
      # That is a merge commit. Its first parent is the branch as merged, which the event's base.sha can lag.
      - id: target
        run: |
          sha=$(git -C proposed rev-parse HEAD^1)
          echo "sha=$sha" >> "$GITHUB_OUTPUT"
      - uses: actions/checkout@v6
        with:
          ref: ${{ steps.target.outputs.sha }}
          path: base
          persist-credentials: false
      - uses: actions/setup-python@v6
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
