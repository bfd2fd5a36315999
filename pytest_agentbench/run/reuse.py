"""Which results of earlier runs a suite takes over, and why it cannot take the rest."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from pytest_agentbench.report.differences import parts_that_differ
from pytest_agentbench.run.steps import Pair
from pytest_agentbench.store import fingerprint
from pytest_agentbench.store.history import CellRows, Damaged, History, IndexedSuite, StoredCell
from pytest_agentbench.store.records import ArmInfo, SuiteInfo, TaskInfo
from pytest_agentbench.store.runs import StoredRun
from pytest_agentbench.text import listed

_RECENT = 20
"""So many of the control's latest trials of a task tell whether it passes steadily."""
_HISTORY = ("trial", "recheck")


class Candidate(NamedTuple):
    cell: StoredCell
    arm: str
    """Its name in this run."""
    regrade: bool


@dataclass
class Found:
    cells: list[Candidate] = field(default_factory=list)
    """Of the history, and also those that outcomes chose in an earlier run of this very comparison."""
    passed_over: dict[Pair, str] = field(default_factory=dict)
    """Why a pair's latest result was not taken."""
    generation: int = 0


class Taken(NamedTuple):
    history: Mapping[Pair, Sequence[CellRows]]
    chosen: dict[tuple[int, Pair], list[CellRows]]
    """By step. They stand in for the cells that this run would choose, so that running it again re-rolls nothing."""
    passed_over: Mapping[Pair, str]
    generation: int


def take(history: History, suite: SuiteInfo, pairs: Collection[Pair], max_age: float) -> Taken:
    while True:
        with suppress(Damaged):  # Another run may hold copies of the damaged one's cells.
            found = find(history, suite, pairs, max_age)
            return _load(history, found)


def find(history: History, suite: SuiteInfo, pairs: Collection[Pair], max_age: float) -> Found:
    """Each result once, however many runs hold a copy of it."""
    arms = {arm.hash: arm for arm in reversed(suite.arms)}
    found, oldest = Found(), time.time() - max_age
    best: dict[tuple[Pair, float], Candidate] = {}
    drifted: dict[str, float] = {}
    for indexed in history.suites(suite.name):
        if not (ours := {name: arms[each] for name, each in indexed.arms.items() if each in arms}):
            continue
        old, cells = history.read(indexed, ours)
        if indexed.drifted:
            for arm in ours.values():
                drifted.setdefault(arm.name, _drift_time(indexed, cells))
        same_comparison = _is_same_comparison(old, suite)
        changes = {
            (task, name): _changes(old.tasks[task], suite.tasks[task], arm)
            for task in old.tasks.keys() & suite.tasks.keys()
            for name, arm in ours.items()
        }
        for cell in cells:
            pair = cell.key.task, ours[cell.key.arm].name
            if pair not in pairs or not (cell.role in _HISTORY or same_comparison):
                continue
            changed, regradable = changes[cell.key.task, cell.key.arm]
            if changed and not (regradable and cell.has_work and cell.role in _HISTORY):
                found.passed_over.setdefault(pair, f"the task has changed ({changed})")
            elif cell.started < oldest:
                found.passed_over.setdefault(pair, "the results are older than the suite's reuse.max_age")
            elif (pair, cell.started) not in best or (best[pair, cell.started].regrade and not changed):
                best[pair, cell.started] = Candidate(cell, pair[1], bool(changed))
        found.generation = max(found.generation, 1 + (old.schedule.generation if old.schedule else 0))
    current = _versions_served(each.cell for each in best.values())
    for (pair, started), each in sorted(best.items(), key=lambda item: item[0][1]):
        if started < drifted.get(pair[1], 0):
            found.passed_over[pair] = "a later run found that they had drifted"
        elif any(served not in current[asked] for asked, served in each.cell.served):
            found.passed_over[pair] = "the provider has served another model version since"
        else:
            found.cells.append(each)
    return found


def recent_trials(history: History, suite: SuiteInfo) -> dict[str, tuple[int, int]]:
    """By task, the passes and trials of the control and of the arms that had its name before."""
    control = suite.arms[0]
    trials: dict[str, dict[float, bool]] = defaultdict(dict)
    for indexed in history.suites(suite.name):
        if names := [
            name for name, each in indexed.arms.items() if name == control.name or each == control.hash
        ]:
            with suppress(Damaged):
                for cell in sorted(history.read(indexed, names)[1], key=attrgetter("started"), reverse=True):
                    task = cell.key.task
                    if (
                        cell.role in _HISTORY
                        and cell.status != "measured"
                        and task in suite.tasks
                        and len(trials[task]) < _RECENT
                    ):
                        trials[task][cell.started] = cell.status == "passed"
            if trials and all(len(each) >= _RECENT for each in trials.values()):
                break
    return {task: (sum(each.values()), len(each)) for task, each in trials.items()}


def why_no_history(history: History, suite: SuiteInfo, arm: ArmInfo) -> str:
    """For a pair of which nothing was found."""
    indexed = history.suites(suite.name)
    if any(arm.hash in each.arms.values() for each in indexed):
        return "no earlier run has a result"
    if latest := next((each for each in indexed if arm.name in each.arms), None):
        with suppress(Damaged):
            old = history.read(latest, ())[0]
            before = next(each for each in old.arms if each.name == arm.name)
            return (
                f"the arm has changed ({listed(parts_that_differ(arm, before, suite.models, old.models), 3)})"
            )
    return "no earlier run has this arm"


def _load(history: History, found: Found) -> Taken:
    by_run: dict[str, tuple[StoredRun, list[Candidate]]] = {}
    for each in found.cells:
        by_run.setdefault(each.cell.run.name, (each.cell.run, []))[1].append(each)
    cells: dict[Pair, list[CellRows]] = defaultdict(list)
    chosen: dict[tuple[int, Pair], list[CellRows]] = defaultdict(list)
    for run, own in by_run.values():
        for each, rows in zip(
            own, history.load(run, [(each.cell, each.regrade) for each in own]), strict=True
        ):
            pair = each.cell.key.task, each.arm
            (cells[pair] if each.cell.role in _HISTORY else chosen[each.cell.step, pair]).append(rows)
    for loaded in (*cells.values(), *chosen.values()):
        loaded.sort(key=attrgetter("cell.started"))
    return Taken(dict(cells), dict(chosen), found.passed_over, found.generation)


def _changes(old: TaskInfo, new: TaskInfo, arm: ArmInfo) -> tuple[str, bool]:
    """What has changed for this arm, and whether grading the stored work again makes up for it."""
    changed = fingerprint.changes(old, new) - (
        set() if fingerprint.SOLUTION in arm.parts else {fingerprint.SOLUTION}
    )
    same_work = fingerprint.same_work(old, new) and changed.isdisjoint(
        (fingerprint.JAIL, fingerprint.SOLUTION)
    )
    return listed(sorted(changed), 3) if changed else "", same_work and not new.checked_in_place


def _is_same_comparison(old: SuiteInfo, new: SuiteInfo) -> bool:
    options = attrgetter("trials", "auto", "confirm", "stop_early")
    if not (old.schedule and new.schedule and options(old.schedule) == options(new.schedule)):
        return False
    return [arm.hash for arm in old.arms] == [arm.hash for arm in new.arms]


def _drift_time(suite: IndexedSuite, cells: Iterable[StoredCell]) -> float:
    """When the run that found drift began."""
    stated = datetime.fromisoformat(suite.run.info.started).timestamp()
    return min((cell.started for cell in cells if cell.origin == suite.run.info.id), default=stated)


def _versions_served(cells: Iterable[StoredCell]) -> dict[str, set[str]]:
    """By model, the versions that answered in the latest run that asked it."""
    latest: dict[str, str] = {}
    versions = defaultdict(set)
    for cell in sorted(cells, key=attrgetter("started"), reverse=True):
        for asked, served in cell.served:
            if latest.setdefault(asked, cell.origin) == cell.origin:
                versions[asked].add(served)
    return versions
