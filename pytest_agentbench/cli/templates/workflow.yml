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

jobs:
  benchmark:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # For mounts at a git ref.
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"

      - name: Install
        run: |
          sudo apt-get update && sudo apt-get install -y bubblewrap
          sudo sysctl -e kernel.apparmor_restrict_unprivileged_userns=0
          pip install pytest-agentbench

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
        run: |
          against=()
          if [ -f "$RUNNER_TEMP/baseline/journal.sqlite" ]; then
            against=(--baseline="$RUNNER_TEMP/baseline" --gate="high(B.pass_rate - baseline.B.pass_rate) >= 0")
          fi
          pytest "$SUITE" --budget=5 --jobs=8 --run-dir="$RUNNER_TEMP/run" "${against[@]}"

      - uses: actions/upload-artifact@v4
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
