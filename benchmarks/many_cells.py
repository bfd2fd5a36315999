"""Collecting, scheduling and reporting 100,000 cells, beside 10,000.

    python benchmarks/many_cells.py [--run]

No agent's time is counted: the journal is given made-up results, and the session that is timed resumes it.
With --run, every cell really runs, under an agent that does nothing. That takes about seven minutes.
"""

import argparse
import json

from measuring import WITH_US, measure, project, statuses

from pytest_agentbench.store.journal import Journal
from pytest_agentbench.store.records import Outcome, Status

ARMS, TRIALS = {"A": {"agent": "idle"}, "B": {"agent": "idle"}}, 5


def resumed(folder, cells):
    measure([*WITH_US, "--run-dir=run", "-x"], folder, code=1)
    with Journal.open(folder / "run/journal.sqlite", write=True) as journal, journal.transaction():
        suites = journal.suites()
        for key, cell in journal.cells().items():
            ending = (Status.PASSED, None) if cell % 4 else (Status.FAILED, "check_failed")
            journal.finish(
                cell,
                None,
                Outcome(*ending, seconds=1 + cell % 7, graded_by=suites[key.suite].tasks[key.task].grading),
            )
    taken = measure([*WITH_US, "--run-dir=run", "--resume"], folder, code=1)
    assert statuses(folder / "run") == {"passed": cells * 3 // 4, "failed": cells // 4}
    return taken


def really_run(folder, cells):
    taken = measure([*WITH_US, "--run-dir=run", "--jobs=3"], folder)
    assert statuses(folder / "run") == {"passed": cells}
    return taken


def timed(cells, run):
    rule = {"matches": "^$"} if run else {"equals": "{{ row.n }}"}
    dataset = {"file": "rows.jsonl", "prompt": "{{ row.n }}", "checks": [{"answer": rule}]}
    with project(arms=ARMS, trials=TRIALS, datasets=[dataset]) as folder:
        rows = (json.dumps({"n": number}) + "\n" for number in range(cells // TRIALS // len(ARMS)))
        (folder / "rows.jsonl").write_text("".join(rows))
        taken = (really_run if run else resumed)(folder, cells)
    print(f"{cells:8,} cells {taken.seconds:6.1f} s {taken.megabytes:5.0f} MB")
    return taken.seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--run", action="store_true")
    small, large = (timed(cells, parser.parse_args().run) for cells in (10_000, 100_000))
    print(f"ten times the cells take {large / small:.1f} times as long")
