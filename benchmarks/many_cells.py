"""Collecting, scheduling and reporting 100,000 cells, beside 10,000.

    python benchmarks/many_cells.py

No agent's time is counted: the journal is given made-up results, and the session that is timed resumes it.
"""

import json

from measuring import WITH_US, measure, project, statuses

from pytest_agentbench.store.journal import Journal
from pytest_agentbench.store.records import Outcome, Status

ARMS, TRIALS = {"A": {"agent": "idle"}, "B": {"agent": "idle"}}, 5


def timed(cells):
    dataset = {
        "file": "rows.jsonl",
        "prompt": "{{ row.n }}",
        "checks": [{"answer": {"equals": "{{ row.n }}"}}],
    }
    with project(arms=ARMS, trials=TRIALS, datasets=[dataset]) as folder:
        rows = (json.dumps({"n": number}) + "\n" for number in range(cells // TRIALS // len(ARMS)))
        (folder / "rows.jsonl").write_text("".join(rows))
        measure([*WITH_US, "--run-dir=run", "-x"], folder, code=1)
        with Journal.open(folder / "run/journal.sqlite", write=True) as journal, journal.transaction():
            for cell in journal.cells().values():
                ending = (Status.PASSED, None) if cell % 4 else (Status.FAILED, "check_failed")
                journal.finish(cell, None, Outcome(*ending, seconds=1 + cell % 7))
        taken = measure([*WITH_US, "--run-dir=run", "--resume"], folder, code=1)
        assert statuses(folder / "run") == {"passed": cells * 3 // 4, "failed": cells // 4}
    print(f"{cells:8,} cells {taken.seconds:6.1f} s {taken.megabytes:5.0f} MB")
    return taken.seconds


if __name__ == "__main__":
    small, large = timed(10_000), timed(100_000)
    print(f"ten times the cells take {large / small:.1f} times as long")
