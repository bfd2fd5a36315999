"""Collecting and planning 20,000 rows under two arms, beside an earlier version.

    python benchmarks/collection.py --beside CHECKOUT

CHECKOUT is a folder with that version's source, as from `git worktree add`. Each time is a whole process's, and the
median of the rounds, in which the versions take turns.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path

from measuring import WITH_US, measure, project

ROWS = 20_000
WORK = {
    "collection": [*WITH_US, "--collect-only"],
    "plan": [sys.executable, "-m", "pytest_agentbench", "plan", "."],
}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--beside", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if not (options.beside / "pytest_agentbench").is_dir():
        parser.error(f"{options.beside} has no pytest_agentbench in it")
    versions = [Path(__file__).resolve().parents[1], options.beside.resolve()]
    checks = [{"answer": {"equals": "{{ row.sum }}"}}]
    dataset = {"file": "rows.jsonl", "prompt": "What is {{ row.n }} + 1?", "checks": checks}
    with project(arms={"A": {"command": "cat"}, "B": {"command": "tac"}}, datasets=[dataset]) as folder:
        rows = (json.dumps({"n": number, "sum": number + 1}) + "\n" for number in range(ROWS))
        (folder / "rows.jsonl").write_text("".join(rows))
        for name, command in WORK.items():
            times = [[], []]
            for _ in range(options.rounds):
                for version, seconds in zip(versions, times, strict=True):
                    taken = measure(["env", f"PYTHONPATH={version}", *command], folder)
                    assert f"{2 * ROWS:,} cells" in taken.output, taken.output[-3000:]
                    seconds.append(taken.seconds)
            ours, theirs = map(statistics.median, times)
            print(
                f"{name:12}{ours:6.1f} s beside {theirs:.1f} s: {theirs / ours:.1f} times as fast", flush=True
            )


if __name__ == "__main__":
    main()
