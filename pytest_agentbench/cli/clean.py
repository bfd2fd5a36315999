"""`agentbench clean`: removes older runs, or built environments."""

from __future__ import annotations

import argparse
import sys

from pytest_agentbench.analysis import figures
from pytest_agentbench.authoring.mining.commits import trees_folder
from pytest_agentbench.cli.runs import add_folder
from pytest_agentbench.errors import UserError
from pytest_agentbench.execution.prepare.builds import remove_builds
from pytest_agentbench.run.retention import spared
from pytest_agentbench.store import trees
from pytest_agentbench.store.runs import remove_run, runs_in
from pytest_agentbench.text import count, id_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder(parser)
    parser.add_argument("--keep", type=int, metavar="N", help="how many of the newest stay")
    parser.add_argument(
        "--cache", action="store_true", help="remove built environments and set-ups, and no run"
    )
    parser.add_argument("--yes", action="store_true", help="do not ask")


def run(options: argparse.Namespace) -> int:
    if (options.keep or 0) < 0:
        raise UserError(f"--keep={options.keep}: give 0 or more.")
    if options.cache:
        trees.remove(trees_folder())
        sizes = list(remove_builds(options.keep or 0))
        print(
            f"Removed {count(len(sizes), 'build')}, of {sum(sizes) / 2**20:,.0f} MB. Any that a run is using stay."
        )
        return 0
    if options.keep is None:
        raise UserError("say how many runs stay with --keep=N, or pass --cache to remove built environments.")
    runs = runs_in(options.folder)
    staying = spared(runs, options.keep)
    older = [run for run in runs if run.name not in staying]
    for name, why in staying.items():
        if why:
            print(id_text(f"keeping {name}: {why}"))
    for run in older:
        print(id_text(f"to remove: {run.name}, of {figures.moment(run.info.started)}"))
    if not older:
        print(f"Nothing to remove among {count(len(runs), 'run')}.")
        return 0
    if not (options.yes or _agrees(f"Remove {count(len(older), 'run')}? [y/N] ")):
        print("Nothing was removed. With --yes, it does not ask.")
        return 1
    staying = spared(runs_in(options.folder), options.keep)  # A run may have begun while we waited.
    older = [run for run in older if run.name not in staying]
    for run in older:
        if not remove_run(run.folder):
            print(id_text(f"{run.folder} stays, with the files that the run did not write"))
    print(f"Removed {count(len(older), 'run')}.")
    return 0


def _agrees(question: str) -> bool:
    print(question, end="" if sys.stdin.isatty() else "\n", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
