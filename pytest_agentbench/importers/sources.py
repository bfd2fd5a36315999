"""What the commands report on: a run, a table or another harness's logs, with chosen arms and gates."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pytest_agentbench.analysis.gates.checking import gate_arms, gate_problem
from pytest_agentbench.errors import UserError, suggest
from pytest_agentbench.importers.tables import read_table
from pytest_agentbench.store.evidence import JOURNAL
from pytest_agentbench.store.journal import Journal, decode
from pytest_agentbench.store.records import RunInfo, SuiteInfo
from pytest_agentbench.store.results import Results, read_results
from pytest_agentbench.suite.matrix import select

_OUR_TABLES = ("results.jsonl", "cells.csv")


def read_source(path: Path, *more: Path, needs_control: bool = False) -> Results:
    """Several paths must all be other harnesses' logs. `needs_control` says that the user has named none."""
    if not more and (path.name == JOURNAL or (path / JOURNAL).exists()):
        return read_results(path if path.is_dir() else path.parent)
    from pytest_agentbench.importers.logs import logs_at, results_of_logs

    found = {each: logs_at(each) for each in (path, *more)}
    if all(found.values()):
        return results_of_logs([log for logs in found.values() for log in logs], path.resolve().stem)
    if more:
        raise UserError(
            "this is no log of Inspect, Harbor or promptfoo, and only those are read several at once. Give one run"
            " or table; `agentbench merge` joins runs, and `agentbench compare` pairs them.",
            next(each for each, logs in found.items() if not logs),
        )
    if path.is_dir():
        raise UserError(
            f"there is no run's {JOURNAL} here, and no log of Inspect, Harbor or promptfoo. Name the folder that"
            " holds them, or a table's file.",
            path,
        )
    plan = _plan_in(path.parent) if path.name in _OUR_TABLES else None
    return (plan and _with_plan(read_table(path), *plan)) or read_table(path, needs_control=needs_control)


def _with_plan(table: Results, run: RunInfo, planned: Mapping[str, SuiteInfo]) -> Results | None:
    """Our own table is reported as its run was, but for the gates, if the journal or an export's plan is beside it."""
    suites = {}
    for name, suite in table.suites.items():
        own, names = planned.get(name), {arm.name for arm in suite.arms}
        if own is None or not (
            suite.tasks.keys() <= own.tasks.keys() and names <= {arm.name for arm in own.arms}
        ):
            return None
        suites[name] = replace(
            own,
            arms=tuple(arm for arm in own.arms if arm.name in names),
            tasks={key: task for key, task in own.tasks.items() if key in suite.tasks},
            gates=(),
        )
    return replace(table, run=replace(run, baseline=None, gates=()), suites=suites)


def _plan_in(folder: Path) -> tuple[RunInfo, Mapping[str, SuiteInfo]] | None:
    with suppress(UserError), Journal.open(folder / JOURNAL) as journal:
        return journal.run(), journal.suites()
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):  # Another tool's files.
        manifest, plan = (json.loads((folder / name).read_bytes()) for name in ("manifest.json", "plan.json"))
        run = decode(RunInfo, json.dumps({"format": manifest["format"], **manifest["run"]}))
        suites = plan["suites"].items()
        return run, {name: decode(SuiteInfo, json.dumps({"name": name, **keys})) for name, keys in suites}
    return None


def recorded_baseline(results: Results) -> Results | None:
    """The baseline that a run was made with, if it is still where it was."""
    place = results.run.baseline
    return read_source(Path(place)) if place and Path(place).exists() else None


def with_arms(results: Results, names: Sequence[str]) -> Results:
    """Only these arms, the first as the control. Gates that name another are dropped with it."""
    known = {arm.name: arm.matrix for suite in results.suites.values() for arm in suite.arms}
    names = select(names, known)
    for name in names:
        if name not in known:
            raise UserError(f"--arms: unknown arm '{name}'. {suggest(name, known)}")
    suites = {}
    for suite in results.suites.values():
        own = {arm.name: arm for arm in suite.arms}
        if arms := tuple(own[name] for name in dict.fromkeys(names) if name in own):
            gates = tuple(gate for gate in suite.gates if gate_arms(gate) <= {*names})
            suites[suite.name] = replace(suite, arms=arms, gates=gates)
    return replace(results, suites=suites, cells=[cell for cell in results.cells if cell.key.arm in names])


def with_gates(results: Results, gates: Sequence[str], *, has_baseline: bool) -> Results:
    """Adds each gate to every suite that has what it names. One that fits no suite is an error."""
    suites = dict(results.suites)
    for gate in gates:
        problems = {
            name: gate_problem(gate, suite, has_baseline=has_baseline) for name, suite in suites.items()
        }
        if problems and all(problems.values()):
            raise UserError(f"--gate: {next(iter(problems.values()))}")
        for name, suite in suites.items():
            if problems[name] is None and gate not in suite.gates:
                suites[name] = replace(suite, gates=(*suite.gates, gate))
    return replace(results, suites=suites)


def as_baseline_of(earlier: Results, results: Results) -> Results:
    """An external table's one suite is named after its file, so it stands for the other side's one suite."""
    external = earlier.folder is None or results.folder is None
    if not external or len(earlier.suites) != 1 or len(results.suites) != 1:
        return earlier
    (name,), (suite,) = results.suites, earlier.suites.values()
    cells = [replace(cell, key=cell.key._replace(suite=name)) for cell in earlier.cells]
    return replace(earlier, suites={name: replace(suite, name=name)}, cells=cells)
