"""Time and memory of `agentbench report` on a large run, and how fast its page answers.

    python benchmarks/big_report.py [--tasks 5000]

The run has 4 arms, 5 trials and one metered request a cell. The baseline, measured in the same way, is
starting Python and only reading the journal.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from pytest_agentbench.store.evidence import JOURNAL, TRANSCRIPT, evidence_path
from pytest_agentbench.store.journal import Journal, encode
from pytest_agentbench.store.records import (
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

ARMS, TRIALS = "ABCD", 5
CELLS_WITH_EVIDENCE = 4000
READ_ONLY = (
    "import sys, pathlib, pytest_agentbench.store.results as r; r.read_results(pathlib.Path(sys.argv[1]))"
)


def write_run(folder, size):
    draw = random.Random(0)
    tasks = {f"task-{n}": TaskInfo(f"task-{n}", tags=(f"tag-{n % 10}",)) for n in range(size)}
    keys = [CellKey("big", task, arm, trial + 1) for trial in range(TRIALS) for task in tasks for arm in ARMS]
    gates = ("high(B.pass_rate - A.pass_rate) >= 0", "B.cost / A.cost <= 1.1")
    with Journal.create(folder / JOURNAL, RunInfo("big")) as journal, journal.transaction():
        journal.save_suite(SuiteInfo("big", tuple(map(ArmInfo, ARMS)), tasks, gates=gates))
        journal.plan(keys)
        for key, cell in journal.cells().items():
            attempt, passed = journal.begin(cell), draw.random() < 0.6
            status, reason = (Status.PASSED, None) if passed else (Status.FAILED, "check_failed")
            checks = (CheckResult("pytest", passed, detail="" if passed else "assert 1 == 2"),)
            journal.finish(cell, attempt, Outcome(status, reason, seconds=draw.uniform(5, 60), checks=checks))
            trace = Trace(
                "small", "small", "openai", 200, tokens=Tokens(draw.randrange(9000), 300), seconds=2.0
            )
            statement = "INSERT INTO requests VALUES (NULL, ?, 'small', 'model', 'settled', 0, ?, 0, ?, 0)"
            journal.write(statement, attempt, draw.randrange(10**7), encode(trace))
            if cell <= CELLS_WITH_EVIDENCE:
                (evidence := folder / evidence_path(key, attempt)).mkdir(parents=True)
                (evidence / TRANSCRIPT).write_text(f'{{"role": "agent", "text": "{"word " * 400}"}}\n' * 5)
    return len(keys)


def measure(*arguments):
    """Seconds, processor seconds and peak megabytes of one Python process."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def page_times(path):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for name, action in {
            "load": lambda: page.goto(path.as_uri()),
            "sort": lambda: page.click(".grid thead th:nth-child(3) button"),
            "filter": lambda: page.fill("input[type=search]", "tag-3"),
            "open a cell": lambda: page.click(".grid tbody button"),
        }.items():
            start = time.perf_counter()
            action()
            page.evaluate("new Promise(requestAnimationFrame)")
            yield f"{name} {time.perf_counter() - start:.2f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", type=int, default=5000)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cells = write_run(folder, parser.parse_args().tasks)
        baseline = measure("-c", READ_ONLY, folder)
        report = measure("-m", "pytest_agentbench", "report", folder, "--out", folder)
        for what, (seconds, processor, megabytes) in (
            ("reading the journal", baseline),
            ("the reports", report),
        ):
            print(f"{cells:,} cells, {what}: {seconds:.1f} s ({processor:.1f} s busy), {megabytes:.0f} MB")
        print(f"the reports take {report[1] / baseline[1]:.1f} times the processor time of reading alone")
        page = folder / "report.html"
        print(f"page of {page.stat().st_size / 1e6:.0f} MB: {', '.join(page_times(page))}")


if __name__ == "__main__":
    main()
