# Runs the suite on each push to main, and gates each pull request against main's last run.
name: agentbench

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read
  actions: read
  pull-requests: write

env:
  SUITE: @SUITE@
  AGENTBENCH: @SOURCE@ # The version that wrote this file. Add any extra, such as [bedrock].

jobs:
  benchmark:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # For mounts at a git ref.
          persist-credentials: false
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

      - name: Fetch main's last run
        if: github.event_name == 'pull_request'
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          id=$(gh run list --workflow "$GITHUB_WORKFLOW" --branch main --event push --status success \
            --limit 1 --json databaseId --jq '.[0].databaseId // empty')
          if [ -z "$id" ] || ! gh run download "$id" --name agentbench-run --dir "$RUNNER_TEMP/baseline"; then
            echo "::warning::main has no stored run, so only the suite's own gates apply"
          fi

      - name: Run
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          NO_SECRETS: ${{ github.event.pull_request.head.repo.fork || github.actor == 'dependabot[bot]' }}
        run: |
          against=()
          if [ -f "$RUNNER_TEMP/baseline/journal.sqlite" ]; then
            against=(--baseline="$RUNNER_TEMP/baseline")
            cells=$(pytest "$SUITE" --collect-only -q)
            while read -r arm; do
              if grep -qF "[$arm-1]" <<<"$cells"; then
                against+=(--gate="high($arm.pass_rate - baseline.$arm.pass_rate) >= 0")
              fi
            done < <(python -c 'import json, sys; print(*{json.loads(line)["arm"] for line in sys.stdin}, sep="\n")' \
              <"$RUNNER_TEMP/baseline/results.jsonl")
          fi
          code=0
          pytest "$SUITE" --budget=5 --jobs=8 --run-dir="$RUNNER_TEMP/run" "${against[@]}" || code=$?
          if [ "$code" = 10 ] && [ "$NO_SECRETS" = true ]; then
            echo "::error::GitHub gives no keys to a pull request from a fork, so there is no verdict." \
              "A maintainer can read the change, and push it to a branch of this repository."
          fi
          exit "$code"

      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: agentbench-run
          path: ${{ runner.temp }}/run

      - name: Post the summary
        if: always() && github.event_name == 'pull_request' && !github.event.pull_request.head.repo.fork
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          if [ -f "$RUNNER_TEMP/run/report.md" ]; then
            gh pr comment "$NUMBER" --body-file "$RUNNER_TEMP/run/report.md" --edit-last --create-if-none
          fi
