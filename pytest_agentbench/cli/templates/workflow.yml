# The default branch keeps a history of results. A pull request reuses it, and buys only what its own verdict needs.
name: agentbench

on:
  push:
    branches: [@BRANCH@]
  pull_request:
  merge_group:
  workflow_dispatch: # Makes a history by hand, when run on the default branch.
  schedule:
    - cron: "17 3 1 * *" # Stores the history anew, which GitHub would drop after 90 days. It buys nothing.

permissions:
  contents: read
  actions: read
  pull-requests: write

concurrency: agentbench-${{ github.ref }} # Each run adds to the history of the one before.

env:
  SUITE: @SUITE@
  ARM: "" # The arm that you ship. Empty means the suite's last.
  BASE: @BRANCH@ # The branch that the control comes from.
  AGENTBENCH: @SOURCE@ # The version that wrote this file. Add any extra, such as [bedrock].

jobs:
  benchmark:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      NO_SECRETS: >-
        ${{ github.event_name == 'pull_request' &&
        (github.event.pull_request.head.repo.full_name != github.repository || github.actor == 'dependabot[bot]') }}
      NUMBER: ${{ github.event.number }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # The control is the arm as the base has it.
          persist-credentials: false
      - name: Pin the control # To what this change was merged with, also if the base has moved on since.
        if: github.event_name == 'pull_request' || github.event_name == 'merge_group'
        env:
          QUEUE_BASE: ${{ github.event.merge_group.base_sha }}
        run: git branch --force "$BASE" "${QUEUE_BASE:-HEAD^1}"
      - uses: actions/setup-python@v6
        id: python
        with:
          python-version: "3.12"

      - name: Install
        run: |
          sudo apt-get update && sudo apt-get install -y bubblewrap
          sudo sysctl -e kernel.apparmor_restrict_unprivileged_userns=0
          pip install "$AGENTBENCH"
          # INSTALLS

      - uses: actions/cache/restore@v5 # Environments are built again only when their inputs change.
        id: builds
        with:
          path: ~/.cache/agentbench/builds
          key: >-
            builds-${{ steps.python.outputs.python-version }}-${{ hashFiles('**/suite.yaml', '**/tasks.jsonl',
            '**/*.lock', '**/*-lock.*', '**/requirements*.txt', '**/pyproject.toml', '**/package.json') }}
          restore-keys: builds-${{ steps.python.outputs.python-version }}-

      - name: Fetch the history
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          ids=$(gh run list --workflow "$GITHUB_WORKFLOW" --branch "$BASE" --status completed --limit 30 \
            --json databaseId,event --jq '.[] | select(.event | startswith("pull_request") | not) | .databaseId')
          for id in $ids; do
            if gh run download "$id" --name agentbench-history --dir "$RUNNER_TEMP/history/main"; then exit 0; fi
          done
          echo "::warning::$BASE has no stored history. Its next push makes one, as does running this workflow on it."

      # With its own earlier runs, a pull request that is run again keeps its results, lucky or not.
      - uses: actions/cache/restore@v5
        if: github.event_name == 'pull_request'
        with:
          path: ${{ runner.temp }}/history/pull-request
          key: agentbench-${{ github.event.number }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: agentbench-${{ github.event.number }}-
      - name: Fetch this pull request's runs # If the cache has dropped them, as it does after 7 idle days.
        if: github.event_name == 'pull_request'
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          if [ -d "$RUNNER_TEMP/history/pull-request" ]; then exit 0; fi
          id=$(gh api "repos/$GITHUB_REPOSITORY/actions/artifacts?name=agentbench-runs-$NUMBER" --jq \
            '[.artifacts[] | select(.expired | not).workflow_run | select(.head_repository_id == .repository_id)][0].id // ""')
          if [ -n "$id" ]; then
            gh run download "$id" --name "agentbench-runs-$NUMBER" --dir "$RUNNER_TEMP/history/pull-request"
          fi

      - name: Run
        if: github.event_name != 'schedule'
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: |
          last='import sys, yaml; print(list(yaml.safe_load(sys.stdin.buffer)["arms"])[-1])'
          arm=${ARM:-$(python -c "$last" <"$SUITE/suite.yaml")}
          control=$arm:$BASE history=$RUNNER_TEMP/history place=$RUNNER_TEMP/history/pull-request
          recorded=$(printf '%s\n' "$history"/main/*/ | sort -V | tail -n 1)
          if [ "$GITHUB_EVENT_NAME" = push ] || [ "$GITHUB_EVENT_NAME" = workflow_dispatch ]; then
            place=$history/main # The gate keeps a failed cell from failing the job, unless every cell crashes.
            options=(--arms="$control" --reuse="$history" --trials=auto --gate="pass_rate >= 0")
          elif [ "$NO_SECRETS" = true ] && compgen -G "$recorded/cells/*/*/*/recording.jsonl" >/dev/null; then
            # With no key, both arms get the replies that the base last recorded.
            options=(--arms="$control,$arm" --replay="$recorded" --gate="'$arm'.pass_rate >= '$control'.pass_rate")
          else
            options=(--arms="$control,$arm" --reuse="$history" --confirm --trials=auto
              --gate="'$arm'.broken_tasks == 0" --gate="high('$arm'.pass_rate - '$control'.pass_rate) >= 0")
          fi
          run=$place/$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT
          echo "RUN=$run" >>"$GITHUB_ENV"
          code=0
          pytest "$SUITE" --budget=5 --jobs=8 --skip-other-gates --run-dir="$run" "${options[@]}" || code=$?
          if [ -d "$place" ]; then agentbench clean "$place" --keep=30 --yes; fi
          agentbench clean --cache --keep=30
          if [ "$code" = 10 ] && [ "$NO_SECRETS" = true ]; then
            echo "::error::GitHub gives no keys to a pull request from a fork, and the replies that $BASE recorded" \
              "give no verdict. A maintainer can read the change, and push it to a branch here."
          fi
          exit "$code"

      - uses: actions/cache/save@v5
        if: always() && env.RUN && steps.builds.outputs.cache-hit != 'true'
        with:
          path: ~/.cache/agentbench/builds
          key: ${{ steps.builds.outputs.cache-primary-key }}
      - uses: actions/upload-artifact@v6
        if: always() && github.event_name != 'pull_request' && github.event_name != 'merge_group'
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
        if: always() && env.RUN && (github.event_name == 'pull_request' || github.event_name == 'merge_group')
        with:
          name: agentbench-runs-${{ github.event.number }}
          path: ${{ runner.temp }}/history/pull-request
          overwrite: true

      - name: Post the summary
        if: always() && env.RUN
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          if [ ! -f "$RUN/report.md" ]; then exit 0; fi
          cat "$RUN/report.md" >>"$GITHUB_STEP_SUMMARY"
          if [ "$GITHUB_EVENT_NAME" != pull_request ] || [ "$NO_SECRETS" = true ]; then exit 0; fi
          export MARKER="<!-- agentbench: $SUITE -->" # Other workflows comment under the same name.
          { echo "$MARKER"; cat "$RUN/report.md"; } >"$RUNNER_TEMP/comment.md"
          id=$(gh api "repos/$GITHUB_REPOSITORY/issues/$NUMBER/comments" --paginate --jq \
            '.[] | select(.user.type == "Bot" and (.body | startswith(env.MARKER))) | .id' | tail -n 1)
          if [ -n "$id" ]; then
            gh api --method PATCH "repos/$GITHUB_REPOSITORY/issues/comments/$id" -F "body=@$RUNNER_TEMP/comment.md" --silent
          else
            gh pr comment "$NUMBER" --body-file "$RUNNER_TEMP/comment.md"
          fi
