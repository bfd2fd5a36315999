"""`agentbench regrade`: today's checks on a run's stored work. The old grades stay in the journal."""

from __future__ import annotations

import argparse
from pathlib import Path

from pytest_agentbench.errors import UserError
from pytest_agentbench.plugin.modes import Regrade
from pytest_agentbench.plugin.session import run_pytest
from pytest_agentbench.plugin.state import CELL
from pytest_agentbench.store.results import read_results
from pytest_agentbench.text import count, for_terminal, listed

PASSES_ON = True
_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", type=Path, help="the run's folder")
    parser.add_argument(
        "--suite", action="append", help="where a suite is now (default: where the run found it)"
    )
    parser.epilog = "Other options go to pytest: -k, -m, --jail, --jobs, --gate, and --budget for a judge."


def run(options: argparse.Namespace) -> int:
    before = read_results(options.folder)
    files = options.suite or [
        find_suite(info.path, options.folder) for info in before.suites.values() if info.tasks
    ]
    arguments = [
        *files,
        f"--agentbench-run-dir={options.folder}",
        "-q",
        "--tb=no",
        "-rN",
        *options.pytest_arguments,
    ]
    session = run_pytest(arguments, Regrade(), quiet=False)
    if session.was_interrupted:
        return session.code
    after = read_results(options.folder)
    regraded = {
        name: {
            item.stash[CELL].task
            for item in session.items
            if CELL in item.stash and item.stash[CELL].suite == name
        }
        for name in after.suites
    }
    changed = [
        f"  {old.key.suite}::{old.key}: {_grade(old.outcome.status, old.outcome.score)}"
        f" is now {_grade(new.outcome.status, new.outcome.score)}"
        for old, new in zip(before.cells, after.cells, strict=True)
        if (old.outcome.status, old.outcome.score) != (new.outcome.status, new.outcome.score)
    ]
    lines = [
        f"{count(len(changed), 'grade')} changed. `agentbench show` lists a cell's earlier ones.",
        *changed[:_SHOWN],
    ]
    if unpaid := sum(any(each.reason == "budget" for each in cell.outcome.checks) for cell in after.cells):
        lines.append(
            f"The budget could not pay the judge of {count(unpaid, 'cell')}. Give a higher --budget."
        )
    for suite in after.suites.values():
        if functions := [task.id for task in suite.tasks.values() if not task.work_hash]:
            lines.append(f"Left out of {suite.name}, being Python tasks: {', '.join(functions)}")
        ran = {cell.key.task for cell in after.cells if cell.key.suite == suite.name and cell.attempt}
        if kept := sorted(ran - regraded[suite.name] - set(functions)):
            why = "what agents see of them has changed, or they are gone, deselected or checked in place"
            lines.append(f"Left out of {suite.name}, since {why}: {listed(kept)}")
    print(for_terminal("\n".join(lines)))
    return session.code


def _grade(status: str, score: float | None) -> str:
    return status if score is None else f"{status} ({score:g})"


def find_suite(recorded: str | None, run_folder: Path) -> str:
    """A suite's path was recorded from pytest's root folder, which is here or above the run."""
    for start in (Path.cwd(), *Path.cwd().parents, *run_folder.resolve().parents):
        if recorded and (start / recorded).is_file():
            return str(start / recorded)
    raise UserError(f"its suite {recorded} is not here. Say where it is with --suite.", run_folder)
