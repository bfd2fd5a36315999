"""`agentbench freeze`: names the tasks that one arm of a run failed and passed, for a suite's `task_sets`."""

from __future__ import annotations

import argparse
import json
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from random import Random

from pytest_agentbench.errors import UserError, shown_path, suggest
from pytest_agentbench.store.records import Status
from pytest_agentbench.store.results import read_results
from pytest_agentbench.suite.task_sets import check_names
from pytest_agentbench.text import count, for_terminal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN", help="a run's folder")
    parser.add_argument("--out", type=Path, metavar="FILE", required=True, help="the JSON file to write")
    parser.add_argument("--suite", help="needed if the run has several")
    parser.add_argument("--arm", help="needed if the suite ran several")
    for option, verb in (("--failed", "failed"), ("--passed", "passed")):
        parser.add_argument(
            option,
            metavar="TAG[:N]",
            default=verb,
            help=f"the name for tasks that {verb} in every trial, and how many to draw (default: {verb}, all)",
        )
    parser.add_argument("--seed", type=int, default=0, help="fixes the draw")


def run(options: argparse.Namespace) -> int:
    results = read_results(options.folder)
    suite = _one("suite", options.suite, {cell.key.suite for cell in results.cells})
    cells = [cell for cell in results.cells if cell.key.suite == suite]
    arm = _one("arm", options.arm, {cell.key.arm for cell in cells})
    endings: dict[str, set[Status]] = defaultdict(set)
    for cell in cells:
        if cell.key.arm == arm:
            endings[cell.key.task].add(cell.outcome.status)
    if unfinished := [task for task, found in endings.items() if not all(each.final for each in found)]:
        raise UserError(
            f"{count(len(unfinished), 'task')} did not finish, such as '{unfinished[0]}'. Run with --resume first.",
            options.folder,
        )
    tasks = sorted(endings, key=lambda task: results.suites[suite].tasks[task].position)
    sets: dict[str, list[str]] = {}
    for wanted, status in ((options.failed, Status.FAILED), (options.passed, Status.PASSED)):
        tag, colon, size = wanted.partition(":")
        if tag in sets or (colon and not size.isdecimal()):
            raise UserError(f"'{wanted}' cannot name a set. Give each its own TAG or TAG:N, such as easy:20.")
        found = [task for task in tasks if endings[task] == {status}]
        drawn = set(Random(options.seed).sample(found, min(int(size or len(found)), len(found))))
        sets[tag] = [task for task in found if task in drawn]
    check_names(sets, options.out)
    info = results.suites[suite]
    models = next(each.models.values() for each in info.arms if each.name == arm)
    synthetic = " (synthetic)" if any(info.models[name].synthetic for name in models) else ""
    source = (
        f"{count(len(tasks), 'task')} under arm {arm} in run {results.run.id}{synthetic}, seed {options.seed}"
    )
    options.out.write_text(json.dumps({"format": 1, "source": source, "sets": sets}, indent=2) + "\n")
    sizes = ", ".join(f"{tag} has {count(len(members), 'task')}" for tag, members in sets.items())
    print(for_terminal(f"{shown_path(options.out)}: {sizes}"))
    return 0


def _one(what: str, named: str | None, known: Collection[str]) -> str:
    if named is None and len(known) == 1:
        return next(iter(known))
    if named is None or named not in known:
        raise UserError(f"name one {what} of the run with --{what}. {suggest(named or '', sorted(known))}")
    return named
