"""`agentbench bisect`: the commit at which a task broke."""

from __future__ import annotations

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from pytest_agentbench.errors import INCONCLUSIVE, UserError, shown_path
from pytest_agentbench.experiment.bisect import CommitSearch, commits_between
from pytest_agentbench.experiment.driver import Experiment
from pytest_agentbench.store.folder import RUNS, new_run_id
from pytest_agentbench.text import count, for_terminal

PASSES_ON = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("suite", type=Path, metavar="SUITE", help="its folder or its suite.yaml")
    parser.add_argument("--arm", required=True, help="it is taken from each commit, as with ARM:REF")
    parser.add_argument("--task", required=True, metavar="ID", help="it is taken from the working tree")
    parser.add_argument("--good", required=True, metavar="REF", help="a commit at which the task passed")
    parser.add_argument("--bad", default="HEAD", metavar="REF", help="one at which it fails; default: HEAD")
    parser.add_argument("--budget", metavar="USD", help="the most that it may spend")
    parser.add_argument("--max-cells", type=int, default=150, metavar="N", help="default: 150")
    parser.add_argument(
        "--run-dir", type=Path, metavar="DIR", help=f"default: a new one in {RUNS.parent}/bisect"
    )
    parser.add_argument("--json", action="store_true", help="print the answer for programs")
    parser.epilog = "Other options go to pytest, such as --jail and --seed."


def run(options: argparse.Namespace) -> int:
    if not options.suite.exists():
        raise UserError("there is no such suite. Name its folder or its suite.yaml.", options.suite)
    commits = commits_between(
        options.suite if options.suite.is_dir() else options.suite.parent, options.good, options.bad
    )
    if (folder := options.run_dir) is None:  # Not among the runs: its cells are no history.
        folder = RUNS.parent / "bisect" / new_run_id()
        RUNS.parent.mkdir(exist_ok=True)
        (RUNS.parent / ".gitignore").write_text("*\n")
    with Experiment(
        options.suite, budget=options.budget, run_dir=folder, pytest_args=options.pytest_arguments
    ) as experiment:
        search = CommitSearch(experiment, options.arm, options.task, commits, _tell)
        found = search.run(options.max_cells)
    if options.json:
        print(json.dumps(asdict(found) | {"folder": str(experiment.folder)}, indent=2))
    else:
        print(
            for_terminal(
                f"{found.summary}\nIt took {count(found.cells, 'cell')}, which are in {shown_path(folder)}."
            )
        )
    return 0 if found.commit else INCONCLUSIVE


def _tell(line: str) -> None:
    print(for_terminal(line), file=sys.stderr, flush=True)
