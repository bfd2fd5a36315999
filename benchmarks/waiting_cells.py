"""256 cells that each wait 5 s for a model, 64 at once, beside the ideal of 20 s.

    python benchmarks/waiting_cells.py

The model is scripted. One agent asks from the host; the other is a program that asks from inside its jail.
The time is the median of three runs. Memory is taken in a fourth, since reading it slows the run.
"""

import statistics

from measuring import WITH_US, measure, project, statuses

CELLS, AT_ONCE, WAIT, ROUNDS = 256, 64, 5, 3
CURL = (
    'curl -s "$OPENAI_BASE_URL/chat/completions" -H "Authorization: Bearer $OPENAI_API_KEY"'
    """ --json '{"model": "slow", "messages": [{"role": "user", "content": "Hi"}]}'"""
)


def main():
    ideal = CELLS / AT_ONCE * WAIT
    for name, arm in {"chat": {"agent": "chat"}, "curl in a jail": {"command": CURL}}.items():
        with project(
            models={"slow": {"api": "scripted", "script": "script.yaml"}},
            arms={"A": arm | {"model": "slow"}},
            tasks=[{"id": "t", "prompt": "Hi", "checks": [{"answer": {"contains": "At last"}}]}],
            trials=CELLS,
        ) as folder:
            (folder / "script.yaml").write_text(f"rules: [{{steps: [{{say: At last, delay: {WAIT}}}]}}]")
            command = [*WITH_US, f"--jobs={AT_ONCE}"]
            times = [measure([*command, f"--run-dir=run-{run}"], folder).seconds for run in range(ROUNDS)]
            megabytes = measure([*command, f"--run-dir=run-{ROUNDS}"], folder, family=True).megabytes
            for run in folder.glob("run-*"):
                assert statuses(run) == {"passed": CELLS}
        seconds = statistics.median(times)
        print(f"{name:16}{seconds:6.1f} s  {seconds / ideal:.2f} times the ideal  {megabytes:5.0f} MB in all")


if __name__ == "__main__":
    main()
