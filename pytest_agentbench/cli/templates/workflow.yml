# Main keeps a history of results. A pull request reuses it, and buys only what its own verdict needs.
name: agentbench

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read
  actions: read
  pull-requests: write

concurrency: agentbench-${{ github.ref }} # Each run adds to the history of the one before.

env:
  SUITE: @SUITE@
  ARM: "" # The arm that you ship. Empty means the suite's last.
  HISTORY_TRIALS: 3 # What main buys after a merge that changes the agent. More make pull requests cheaper.
  AGENTBENCH: @SOURCE@ # The version that wrote this file. Add any extra, such as [bedrock].

jobs:
  benchmark:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # The control is the arm as main has it.
          persist-credentials: false
      - name: Pin the control # To what this pull request was merged with, also if main has moved on since.
        if: github.event_name == 'pull_request'
        run: git branch --force main HEAD^1
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      - name: Install
        run: |
          sudo apt-get update && sudo apt-get install -y bubblewrap
          sudo sysctl -e kernel.apparmor_restrict_unprivileged_userns=0
          pip install "$AGENTBENCH"
          if [ -f requirements.txt ]; then pip install -r requirements.txt; fi
          if grep -qs '^\[project\]' pyproject.toml; then pip install -e .; fi

      - name: Fetch main's history
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          ids=$(gh run list --workflow "$GITHUB_WORKFLOW" --branch main --event push --status completed \
            --limit 10 --json databaseId --jq '.[].databaseId')
          for id in $ids; do
            if gh run download "$id" --name agentbench-history --dir "$RUNNER_TEMP/history/main"; then exit 0; fi
          done
          echo "::warning::main has no stored history. Its next push makes one."

      # With its own earlier runs, a pull request that is run again keeps its results, lucky or not.
      - uses: actions/cache/restore@v5
        if: github.event_name == 'pull_request'
        with:
          path: ${{ runner.temp }}/history/pull-request
          key: agentbench-${{ github.event.number }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: agentbench-${{ github.event.number }}-

      - name: Run
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          NO_SECRETS: ${{ github.event.pull_request.head.repo.fork || github.actor == 'dependabot[bot]' }}
        run: |
          last='import sys, yaml; print(list(yaml.safe_load(sys.stdin.buffer)["arms"])[-1])'
          arm=${ARM:-$(python -c "$last" <"$SUITE/suite.yaml")}
          history=$RUNNER_TEMP/history
          if [ "$GITHUB_EVENT_NAME" = push ]; then
            place=$history/main # The gate keeps a failed cell from failing the job.
            options=(--arms="$arm:main" --reuse="$history" --trials="$HISTORY_TRIALS" --gate="pass_rate >= 0")
          elif [ "$NO_SECRETS" = true ]; then
            place=$history/pull-request # With no key, both arms get the replies that main last recorded.
            recorded=$(printf '%s\n' "$history"/main/*/ | sort -V | tail -n 1)
            options=(--arms="$arm:main,$arm" --gate="'$arm'.pass_rate >= '$arm:main'.pass_rate")
            if [ -d "$recorded" ]; then options+=(--replay="$recorded"); fi
          else
            place=$history/pull-request
            options=(--arms="$arm:main,$arm" --reuse="$history" --confirm --trials=auto
              --gate="'$arm'.broken_tasks == 0" --gate="high('$arm'.pass_rate - '$arm:main'.pass_rate) >= 0")
          fi
          run=$place/$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT
          echo "RUN=$run" >>"$GITHUB_ENV"
          code=0
          pytest "$SUITE" --budget=5 --jobs=8 --skip-other-gates --run-dir="$run" "${options[@]}" || code=$?
          if [ -d "$place" ]; then agentbench clean "$place" --keep=10 --yes; fi
          if [ "$code" = 10 ] && [ "$NO_SECRETS" = true ]; then
            echo "::error::GitHub gives no keys to a pull request from a fork, and main's recording lacks its" \
              "requests, so there is no verdict. A maintainer can read the change, and push it to a branch here."
          fi
          exit "$code"

      - uses: actions/upload-artifact@v6
        if: always() && env.RUN && github.event_name == 'push'
        with:
          name: agentbench-history
          path: ${{ runner.temp }}/history/main
          overwrite: true
      - uses: actions/cache/save@v5
        if: always() && env.RUN && github.event_name == 'pull_request'
        with:
          path: ${{ runner.temp }}/history/pull-request
          key: agentbench-${{ github.event.number }}-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v6
        if: always() && env.RUN && github.event_name == 'pull_request'
        with:
          name: agentbench-run
          path: ${{ env.RUN }}
          overwrite: true

      - name: Post the summary
        if: always() && env.RUN && github.event_name == 'pull_request'
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
          NO_SECRETS: ${{ github.event.pull_request.head.repo.fork || github.actor == 'dependabot[bot]' }}
        run: |
          if [ ! -f "$RUN/report.md" ]; then exit 0; fi
          cat "$RUN/report.md" >>"$GITHUB_STEP_SUMMARY"
          if [ "$NO_SECRETS" != true ]; then
            gh pr comment "$NUMBER" --body-file "$RUN/report.md" --edit-last --create-if-none
          fi
