"""Which results of earlier runs a suite takes over, and why it cannot take the rest."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from pytest_agentbench.analysis.differences import parts_that_differ
from pytest_agentbench.run.messages import SuitePlan
from pytest_agentbench.scheduling.protocol import Pair
from pytest_agentbench.store import fingerprint, opened_files
from pytest_agentbench.store.history import CellRows, Damaged, History, IndexedSuite, StoredCell
from pytest_agentbench.store.records import HISTORY_ROLES, ArmInfo, Role, ScheduleOptions, SuiteInfo, TaskInfo
from pytest_agentbench.store.runs import StoredRun
from pytest_agentbench.text import listed


class Candidate(NamedTuple):
    cell: StoredCell
    regrade: bool
    of_same_comparison: bool


class EarlierComparison(NamedTuple):
    """The latest run of these very arms. Its cells stay the evidence, so running it again rolls nothing again."""

    suite: SuiteInfo
    tasks: Collection[str]
    """Those whose cells are taken from it."""
    unfinished: Sequence[tuple[Pair, Role]]


@dataclass
class Found:
    cells: dict[Pair, list[Candidate]] = field(default_factory=lambda: defaultdict(list))
    passed_over: dict[Pair, str] = field(default_factory=dict)
    """Why a pair's latest result was not taken."""
    generation: int = 0
    earlier: EarlierComparison | None = None


class Reuse:
    def __init__(self, history: History, plan: SuitePlan, root: Path) -> None:
        self._history, self._plan, self._suite, self._root = history, plan, plan.info, root

    def same_arms(self) -> dict[str, str]:
        """Returns each arm that is the same as one before it, with that arm's name."""
        originals: dict[str, str] = {}
        for place, arm in enumerate(self._suite.arms):
            twins = (
                each for each in self._suite.arms[:place] if arm.identity and each.identity == arm.identity
            )
            if twin := next((each for each in twins if not self._read_otherwise(each, arm)), None):
                originals[arm.name] = originals.get(twin.name, twin.name)
        return originals

    def take(self, pairs: Collection[Pair]) -> tuple[Found, dict[Pair, list[CellRows]]]:
        while True:
            with suppress(Damaged):  # Another run may hold copies of the damaged one's cells.
                found = self.find(pairs)
                return found, self._load(found)

    def find(self, pairs: Collection[Pair]) -> Found:
        """Finds each result once, however many runs hold a copy of it."""
        found, best, latest = Found(), dict[tuple[Pair, float], Candidate](), None
        for indexed in self._history.suites(self._suite.name):
            ours = [
                (name, arm)
                for arm in self._suite.arms
                for name, identity in indexed.arms.items()
                if identity and identity == arm.identity
            ]
            if not ours:
                continue
            old, cells = self._history.read(indexed, [name for name, _ in ours])
            is_same = is_same_comparison(old, self._suite)
            for name, arm in ours:
                if is_same or is_history(old) or name != old.arms[0].name:
                    own = [
                        cell for cell in cells if cell.key.arm == name and (cell.key.task, arm.name) in pairs
                    ]
                    self._consider(own, old, arm, is_same, found, best)
            if latest is None and any(each.of_same_comparison for each in best.values()):
                latest = indexed, old
            found.generation = max(found.generation, 1 + (old.schedule.generation if old.schedule else 0))
        if latest:
            found.earlier = self._earlier(
                *latest, {pair[0] for (pair, _), each in best.items() if each.of_same_comparison}
            )
        self._choose(best, found)
        return found

    def why_nothing(self, arm: ArmInfo) -> str:
        """Returns why a pair of this arm has no result at all in the history."""
        if arm.services:
            return f"it uses {listed(arm.services, 3)}, which may have changed"
        indexed = self._history.suites(self._suite.name)
        if any(arm.identity in each.arms.values() for each in indexed):
            return "no earlier run has a result"
        if latest := next((each for each in indexed if arm.name in each.arms), None):
            with suppress(Damaged):
                old, known = self._history.read(latest, ())[0], self._history.inventories(latest)
                before = next(each for each in old.arms if each.name == arm.name)
                parts = parts_that_differ(
                    arm, before, self._suite.models, old.models, {**known, **self._plan.inventories}
                )
                return f"the arm has changed ({listed(parts, 3)})" if parts else "the arm may have changed"
        return "no earlier run has this arm"

    def changed_files(self, arm: str, cells: Iterable[StoredCell]) -> list[str]:
        """Returns the files that these cells were seen to read, and that the arm would now find otherwise."""
        inputs = opened_files.inputs_of(cell.opened for cell in cells)
        return opened_files.changed(inputs, self._plan.roots.get(arm, self._root), self._root)

    def _read_otherwise(self, arm: ArmInfo, other: ArmInfo) -> bool:
        """Whether the two differ in a file that either is known to read, though no fingerprint holds it."""
        for indexed in self._history.suites(self._suite.name):
            if names := [name for name, identity in indexed.arms.items() if identity == arm.identity]:
                with suppress(Damaged):
                    cells = self._history.read(indexed, names)[1]
                    if self.changed_files(arm.name, cells) != self.changed_files(other.name, cells):
                        return True
        return False

    def _consider(
        self,
        cells: Sequence[StoredCell],
        old: SuiteInfo,
        arm: ArmInfo,
        is_same: bool,
        found: Found,
        best: dict[tuple[Pair, float], Candidate],
    ) -> None:
        files, oldest = (
            self.changed_files(arm.name, cells),
            time.time() - self._plan.reuse.max_age.total_seconds(),
        )
        tasks = {cell.key.task for cell in cells}
        changes = {task: task_changes(old.tasks[task], self._suite.tasks[task], arm) for task in tasks}
        for cell in (cell for cell in cells if is_same or cell.role in HISTORY_ROLES):
            pair, (changed, regradable) = (cell.key.task, arm.name), changes[cell.key.task]
            changed = changed or ("checks" if cell.is_stale(old) else "")
            rival = best.get((pair, cell.started))
            if rival and not (rival.regrade and not changed):
                continue
            if files:
                found.passed_over.setdefault(pair, f"what it reads has changed ({listed(files, 3)})")
            elif changed and not (regradable and cell.has_work):
                found.passed_over.setdefault(pair, f"the task has changed ({changed})")
            elif cell.started < oldest:
                found.passed_over.setdefault(pair, "the results are older than the suite's reuse.max_age")
            elif not cell.has_evidence():
                found.passed_over.setdefault(pair, "the evidence of the results is gone")
            else:
                role = rival.cell.role if rival else cell.role
                best[pair, cell.started] = Candidate(
                    cell._replace(role=role),
                    bool(changed),
                    is_same or bool(rival and rival.of_same_comparison),
                )

    def _earlier(self, indexed: IndexedSuite, old: SuiteInfo, tasks: Collection[str]) -> EarlierComparison:
        names = {before.name: arm.name for before, arm in zip(old.arms, self._suite.arms, strict=True)}
        unfinished = [((key.task, names[key.arm]), role) for key, role in self._history.unfinished(indexed)]
        assert old.schedule is not None
        renamed = replace(old.schedule, retested=tuple(names[name] for name in old.schedule.retested))
        return EarlierComparison(
            replace(old, schedule=renamed), tasks, [each for each in unfinished if each[0][0] in tasks]
        )

    def _choose(self, best: Mapping[tuple[Pair, float], Candidate], found: Found) -> None:
        current, earlier = versions_served(each.cell for each in best.values()), found.earlier
        retested = earlier.suite.schedule.retested if earlier and earlier.suite.schedule else ()
        for (pair, _), each in sorted(best.items(), key=lambda item: item[0][1]):
            if earlier and not each.of_same_comparison and (pair[0] in earlier.tasks or pair[1] in retested):
                continue
            if any(served not in current[asked] for asked, served in each.cell.served):
                found.passed_over[pair] = "the provider has served another model version since"
            else:
                found.cells[pair].append(each)

    def _load(self, found: Found) -> dict[Pair, list[CellRows]]:
        by_run: dict[str, tuple[StoredRun, list[tuple[Pair, Candidate]]]] = {}
        for pair, candidates in found.cells.items():
            for each in candidates:
                by_run.setdefault(each.cell.run.name, (each.cell.run, []))[1].append((pair, each))
        cells: dict[Pair, list[CellRows]] = defaultdict(list)
        for run, own in by_run.values():
            loaded = self._history.load(run, [(each.cell, each.regrade) for _, each in own])
            for (pair, _), rows in zip(own, loaded, strict=True):
                cells[pair].append(rows)
        return {pair: sorted(rows, key=attrgetter("cell.started")) for pair, rows in cells.items()}


def task_changes(old: TaskInfo, new: TaskInfo, arm: ArmInfo) -> tuple[str, bool]:
    """Returns what has changed for this arm, and whether grading the stored work again makes up for it."""
    changed = fingerprint.changes(old, new) - (
        set() if fingerprint.SOLUTION in arm.parts else {fingerprint.SOLUTION}
    )
    if old.format == new.format and old.constants != new.constants:
        changed.add("constants")
    same_work = fingerprint.same_work(old, new) and changed.isdisjoint(
        (fingerprint.JAIL, fingerprint.SOLUTION)
    )
    return listed(sorted(changed), 3) if changed else "", same_work and not new.checked_in_place


def is_same_comparison(old: SuiteInfo, new: SuiteInfo) -> bool:
    """Whether the old run compared the same arms, either by the same options or in a retest."""
    identities = [arm.identity for arm in new.arms]
    if not (old.schedule and new.schedule and all(identities) and len(set(identities)) > 1):
        return False
    was_retested = bool(old.schedule.retested or old.schedule.retest_blocks)
    return [arm.identity for arm in old.arms] == identities and (was_retested or same_options(old, new))


def same_options(old: SuiteInfo, new: SuiteInfo) -> bool:
    options = attrgetter(*(each.name for each in fields(ScheduleOptions)))
    return bool(options(old.schedule) == options(new.schedule))


def is_history(old: SuiteInfo) -> bool:
    """Whether a run's control speaks for the control. One that a pull request may have broken does not."""
    schedule = old.schedule
    return not old.history.shared_changes or bool(
        schedule and schedule.finished and not schedule.control_fell
    )


def versions_served(cells: Iterable[StoredCell]) -> dict[str, set[str]]:
    """Returns, by model, the versions that answered in the latest run that asked it."""
    latest: dict[str, str] = {}
    versions = defaultdict(set)
    for cell in sorted(cells, key=attrgetter("started"), reverse=True):
        for asked, served in cell.served:
            if latest.setdefault(asked, cell.origin) == cell.origin:
                versions[asked].add(served)
    return versions
