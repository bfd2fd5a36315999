"""`agentbench plan`: what a run would do and cost, and what it could detect. Only `--probe` needs a key."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_agentbench.errors import INCONCLUSIVE, UserError
from pytest_agentbench.importers.sources import read_source
from pytest_agentbench.plugin.gates import gates_of
from pytest_agentbench.plugin.modes import Mode
from pytest_agentbench.plugin.session import run_pytest
from pytest_agentbench.plugin.state import CELL
from pytest_agentbench.plugin.suite_needs import lines_on_needs
from pytest_agentbench.plugin.suite_registry import SuiteEntry, SuiteRegistry
from pytest_agentbench.run.forecast import cost_lines, expected_cost
from pytest_agentbench.run.messages import RunOptions
from pytest_agentbench.run.power_forecast import power_lines
from pytest_agentbench.run.verdict_forecast import latest_with_control, verdict_lines
from pytest_agentbench.store.records import (
    NANO,
    ArmInfo,
    CellKey,
    Outcome,
    RunInfo,
    Schedule,
    SuiteInfo,
    TaskInfo,
)
from pytest_agentbench.store.results import CellResult, Results
from pytest_agentbench.suite.models import Model
from pytest_agentbench.text import for_terminal

PASSES_ON = True
_SHOWN = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("suite", metavar="SUITE", help="a suite, or a folder of suites")
    parser.add_argument(
        "--pilot", metavar="RUN", type=Path, help="an earlier run to take costs and rates from"
    )
    parser.add_argument(
        "--detect", metavar="POINTS", type=float, help="the difference in pass rate to look for"
    )
    parser.add_argument(
        "--probe",
        action="store_true",
        help="send each model one tiny request, to try its key, tools and price",
    )
    parser.epilog = (
        "Other options go to pytest: --arms, --trials, --seed, --budget, --gate, --reuse, --confirm, -k, -m."
    )


def run(options: argparse.Namespace) -> int:
    if options.detect is not None and not 1 <= options.detect < 100:
        raise UserError(f"--detect={options.detect:g}: give points from 1 to 99, such as --detect=10.")
    pilot = options.pilot and read_source(options.pilot)
    session = run_pytest([options.suite, "--collect-only", *options.pytest_arguments], Mode(), quiet=True)
    if session.was_interrupted:
        return session.code
    keys = [item.stash[CELL] for item in session.items if CELL in item.stash]
    collection = session.collection
    if collection is None or not (keys or collection.header_lines):
        raise UserError("no cell was chosen. Check the path, -k and -m.", options.suite)
    run_options = collection.resolved.options
    suites = {key.suite for key in keys}
    entries = [entry for entry in collection.registry.entries.values() if entry.suite.name in suites]
    gates = gates_of(entries, run_options)
    lines = list(collection.header_lines)
    for entry in entries:
        chosen = {key.task for key in keys if key.suite == entry.suite.name}
        tasks = [placed.task for name, placed in entry.tasks.items() if name in chosen]
        named = {key.arm for key in keys if key.suite == entry.suite.name}
        for arm in entry.arms:
            if arm.name in named and not arm.ref:  # The model of an arm with a `ref` is in that commit.
                collection.registry.require_model(entry.suite, arm)
        lines += lines_on_needs(entry, tasks, collection.registry)
    lines += ["", f"Schedule, from seed {run_options.seed or 0}:"]
    lines += [f"  {number}. {key.suite}::{key}" for number, key in enumerate(keys[:_SHOWN], 1)]
    lines += [f"  and {len(keys) - _SHOWN:,} more; `pytest --collect-only -q` lists all"] * (
        len(keys) > _SHOWN
    )
    fixed = {}
    for entry in entries:
        arms, info = {arm.name: arm for arm in entry.arms}, _info(entry, keys, gates[entry.suite.name])
        cells = [(entry.tasks[key.task].task, arms[key.arm]) for key in keys if key.suite == info.name]
        tried = pilot or (latest_with_control(run_options.reuse, info) if run_options.reuse else None)
        lines += cost_lines(entry.suite, cells, tried, run_options.budget)
        if _is_simulated(info, run_options):
            lines += ["  These are the first trials of every arm, with nothing reused."]
            lines += _verdict_lines(entry, info, tried, run_options)
        else:
            fixed[info.name] = info
    not_run = Outcome.of("stopped")
    planned = Results(
        RunInfo(seed=run_options.seed or 0, stop_early=run_options.stop_early),
        fixed,
        [CellResult(key, order, not_run) for order, key in enumerate(keys, 1)],
    )
    lines += ["", *power_lines(planned, pilot, options.detect and options.detect / 100)] * bool(fixed)
    print(for_terminal("\n".join(lines)), flush=True)
    return _probe(entries, collection.registry, run_options.budget) if options.probe else 0


def _is_simulated(suite: SuiteInfo, options: RunOptions) -> bool:
    """Whether history or results choose its cells, and there are passes of two arms to compare."""
    compares = len(suite.arms) > 1 and any(task.checked for task in suite.tasks.values())
    return compares and bool(options.reuse or options.confirm or options.auto)


def _verdict_lines(
    entry: SuiteEntry, info: SuiteInfo, pilot: Results | None, options: RunOptions
) -> Iterator[str]:
    settings = entry.suite.settings
    trials = settings.max_trials if options.auto else entry.trials
    tasks = {name: task for name, task in info.tasks.items() if task.checked}
    one_pass = expected_cost(
        entry.suite, [(entry.tasks[name].task, entry.arms[0]) for name in info.tasks], pilot
    )
    suite = replace(
        info,
        tasks=tasks,
        schedule=Schedule(
            trials, options.auto, options.confirm, options.stop_early, screens=bool(options.reuse)
        ),
    )
    return verdict_lines(suite, pilot, one_pass, reuse=bool(options.reuse))


def _probe(entries: Sequence[SuiteEntry], registry: SuiteRegistry, budget: int | None) -> int:
    from pytest_agentbench.run.probe import Shape, probe

    asked: dict[object, tuple[str, Model, Shape]] = {}
    for entry in entries:
        suite = entry.suite
        of_arms = {name for arm in suite.arms.values() for name in arm.roles.values()}
        shapes = [
            (name, model, Shape()) for name, model in suite.settings.models.items() if name not in of_arms
        ]
        for arm in entry.arms:
            agent = registry.agent_kind(suite, arm)
            shapes += [
                (name, suite.model(name, arm.place), Shape(agent.calls_tools, agent.apis))
                for name in arm.roles.values()
            ]
        asked |= {
            (name, model.model_dump_json(), shape): (name, model, shape) for name, model, shape in shapes
        }
    print("\nProbe:" if asked else "\nProbe: no model is used.")
    all_ok = True
    for finding in probe(asked.values(), min(budget or NANO, NANO)):
        all_ok &= finding.ok
        print(for_terminal(f"  {finding.line}"), flush=True)
    return 0 if all_ok else INCONCLUSIVE


def _info(entry: SuiteEntry, keys: Sequence[CellKey], gates: tuple[str, ...]) -> SuiteInfo:
    chosen = {key.task for key in keys if key.suite == entry.suite.name}
    tasks = {
        name: TaskInfo(
            name,
            tags=task.tags,
            group=task.group,
            checked=bool(task.required_checks) or name in entry.sources,
            score_range=task.score_range,
        )
        for name, task in ((name, entry.tasks[name].task) for name in entry.tasks if name in chosen)
    }
    return SuiteInfo(entry.suite.name, tuple(ArmInfo(arm.name) for arm in entry.arms), tasks, gates=gates)
