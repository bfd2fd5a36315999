"""How long it takes to find what to reuse among many runs, beside opening them all.

    python benchmarks/find_reuse.py [--runs 200]

Each run has 1,000 cells: 50 tasks, 2 arms, 10 trials and one metered request a cell. The control changes with every
fifth run, and the other arm with each. Finding includes the index, the loading of all that is reused, and the recent
history that `--confirm` needs. Times are of the processor.
"""

import argparse
import random
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pytest_agentbench.run.control_history import control_history
from pytest_agentbench.run.messages import SuitePlan
from pytest_agentbench.run.reuse import Reuse
from pytest_agentbench.store.evidence import JOURNAL, TRANSCRIPT, evidence_path
from pytest_agentbench.store.history import History
from pytest_agentbench.store.journal import Journal, encode
from pytest_agentbench.store.records import (
    FORMAT,
    ArmInfo,
    CellKey,
    CheckResult,
    Outcome,
    RunInfo,
    Status,
    SuiteInfo,
    TaskInfo,
    Tokens,
    Trace,
)
from pytest_agentbench.store.results import read_results
from pytest_agentbench.store.runs import runs_in

TASKS = {f"task-{number}": TaskInfo(f"task-{number}") for number in range(50)}
TRIALS, RUNS_OF_A_CONTROL, MOST_SHARE = 10, 5, 0.2
REQUEST = "INSERT INTO requests VALUES (NULL, ?, 'small', 'model', 'settled', 0, 1000, 0, ?, 0)"


def suite_of(control, other):
    return SuiteInfo(
        "suite", (ArmInfo("main", identity=f"main-{control}"), ArmInfo("pr", identity=f"pr-{other}")), TASKS
    )


def write_run(folder, number, runs):
    draw, suite = random.Random(number), suite_of(number // RUNS_OF_A_CONTROL, number)
    started = (datetime.now(UTC) - timedelta(minutes=runs - number)).isoformat(timespec="seconds")
    trace = encode(Trace("small", "small", "openai", 200, tokens=Tokens(4000, 300), seconds=2.0))
    folder.mkdir()
    (folder / "report.json").touch()
    info = RunInfo(folder.name, started, format=FORMAT, reusable=True)
    with Journal.create(folder / JOURNAL, info) as journal, journal.transaction():
        journal.save_suite(suite)
        journal.plan(
            [
                CellKey("suite", task, arm.name, n + 1)
                for n in range(TRIALS)
                for task in TASKS
                for arm in suite.arms
            ]
        )
        for key, cell in journal.cells().items():
            attempt, passed = journal.begin(cell), draw.random() < 0.6
            status, reason = (Status.PASSED, None) if passed else (Status.FAILED, "check_failed")
            journal.finish(cell, attempt, Outcome(status, reason, checks=(CheckResult("pytest", passed),)))
            journal.write(REQUEST, attempt, trace)
            if number >= runs - RUNS_OF_A_CONTROL:  # Only cells that still have their evidence are reused.
                (folder / evidence_path(key, attempt)).mkdir(parents=True)
                (folder / evidence_path(key, attempt) / TRANSCRIPT).touch()


def find(root, suite):
    history, pairs = History(root), {(task, arm.name) for task in TASKS for arm in suite.arms}
    control_history(history, SuitePlan(suite), root)
    return sum(map(len, Reuse(history, SuitePlan(suite), root).take(pairs)[1].values()))


def open_all(root):
    return sum(len(read_results(run.folder).cells) for run in runs_in(root))


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=200)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as name:
        for number in range(runs):
            write_run(Path(name, f"run-{number}"), number, runs)
        found, finding = timed(find, Path(name), suite_of((runs - 1) // RUNS_OF_A_CONTROL, "new"))
        opened, opening = timed(open_all, Path(name))
    assert found == ((runs - 1) % RUNS_OF_A_CONTROL + 1) * len(TASKS) * TRIALS
    print(f"finding {found:,} cells to reuse: {finding:.2f} s; opening all {opened:,}: {opening:.2f} s")
    print(f"finding takes {finding / opening:.1%} of the time")
    return finding / opening >= MOST_SHARE


if __name__ == "__main__":
    raise SystemExit(main())
