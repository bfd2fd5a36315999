"""A suite's cells as arrays, one set for each arm, and the pairs that two arms make."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pytest_agentbench.analysis.metrics import CHECK, TYPICAL, metric_named
from pytest_agentbench.analysis.usage import all_figures, was_graded
from pytest_agentbench.stats.intervals import PASSES, SHARE, Limits, Scale
from pytest_agentbench.stats.samples import Flags, Floats, Ints, Layout
from pytest_agentbench.store.records import COUNTED_ROLES, SuiteInfo, TaskInfo
from pytest_agentbench.store.results import CellResult, Results


@dataclass(frozen=True)
class Columns:
    """One arm's cells. Each array has one entry a cell, and NaN is unknown."""

    tasks: Ints
    trials: Ints
    done: Flags
    """False for `error` and `not_run`."""
    figures: Mapping[str, Floats]
    checks: NDArray[np.object_] | None = None
    """Each cell's `CheckResult`s. A suite may have thousands of names, so their columns are made on demand."""

    def __len__(self) -> int:
        return len(self.tasks)

    def recorded(self, metric: str) -> Floats:
        """Also of cells that ended in an error, which keep what they spent."""
        if metric in self.figures:
            return self.figures[metric]
        if self.checks is None or not metric.startswith(CHECK):
            return np.full(len(self), np.nan)
        name, passes = metric.removeprefix(CHECK), np.full(len(self), np.nan)
        for index, checks in enumerate(self.checks):
            for check in checks:
                if check.name == name and was_graded(check):
                    passes[index] = check.passed and passes[index] != 0  # Other harnesses repeat names.
        return passes

    def values(self, metric: str) -> Floats:
        return np.where(self.done, self.recorded(metric), np.nan)

    def only(self, chosen: Flags | Ints) -> Columns:
        figures = {name: values[chosen] for name, values in self.figures.items()}
        checks = None if self.checks is None else self.checks[chosen]
        return Columns(self.tasks[chosen], self.trials[chosen], self.done[chosen], figures, checks)

    def paired_with(self, other: Columns) -> tuple[Columns, Columns]:
        """The cells that have a planned twin of the same task and trial, in the same order on both sides."""
        stride = max(self.trials.max(initial=0), other.trials.max(initial=0)) + 1
        mine, theirs = (side.tasks * stride + side.trials for side in (self, other))
        _, left, right = np.intersect1d(mine, theirs, assume_unique=True, return_indices=True)
        return self.only(left), other.only(right)

    def first_of_each_task(self) -> Columns:
        """As many finished cells of each task as the task with the fewest has, numbered from 1."""
        cells = self.only(self.done)
        cells = cells.only(np.lexsort((cells.trials, cells.tasks)))
        ranks = np.arange(len(cells)) - np.searchsorted(cells.tasks, cells.tasks) + 1
        fewest = min(np.unique(cells.tasks, return_counts=True)[1], default=0)
        return replace(cells, trials=ranks).only(ranks <= fewest)


@dataclass(frozen=True)
class Table:
    """A suite's arms, over one numbering of its tasks."""

    tasks: Sequence[TaskInfo]
    arms: Mapping[str, Columns]
    uneven: bool = False
    """Its tasks and arms have unequal numbers of cells by design. Each task then weighs the same in every figure."""
    same_as: Mapping[str, str] = field(default_factory=dict)
    """Arms whose cells are another's."""
    origins: Mapping[str, Mapping[str, frozenset[str | None]]] = field(default_factory=dict)
    """By arm and task, the runs that its results are from, where that can matter. None is this run."""
    retested: Collection[str] = ()

    @cached_property
    def groups(self) -> Ints | None:
        if all(task.group is None for task in self.tasks):
            return None
        numbers: dict[str | int, int] = {}
        keys = (index if task.group is None else task.group for index, task in enumerate(self.tasks))
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys])

    @cached_property
    def tags(self) -> Mapping[str, Ints]:
        tagged = defaultdict(list)
        for index, task in enumerate(self.tasks):
            for tag in task.tags:
                tagged[tag].append(index)
        return {tag: np.array(tagged[tag]) for tag in sorted(tagged)}

    @cached_property
    def checked(self) -> Flags:
        return np.array([task.checked for task in self.tasks], dtype=bool)

    @cached_property
    def score_limits(self) -> Limits | None:
        """What the tasks declare. The scores seen so far give a missing cell no worst case."""
        ranges = [task.score_range for task in self.tasks if task.score_range]
        if not ranges or len(ranges) < self.has_score.sum():
            return None
        least, most = min(low for low, _ in ranges), max(high for _, high in ranges)
        return (least, most) if least < most else None

    @cached_property
    def has_score(self) -> Flags:
        """For each task, whether its cells are meant to have a score. One with no result yet may be."""
        scored = np.array([task.score_range is not None for task in self.tasks], dtype=bool)
        finished = np.zeros(len(self.tasks), dtype=bool)
        for arm in self.arms.values():
            scored[arm.tasks[~np.isnan(arm.values("score"))]] = True
            finished[arm.tasks[arm.done]] = True
        return np.asarray(scored | (self.checked & ~finished))

    def has_check(self, metric: str) -> Flags:
        """Returns, for each task, whether it has this check. One with no result that names no checks may."""
        named = np.array([metric.removeprefix(CHECK) in task.checks for task in self.tasks], dtype=bool)
        unknown = self.checked & np.array([not task.checks for task in self.tasks], dtype=bool)
        for arm in self.arms.values():
            named[arm.tasks[~np.isnan(arm.values(metric))]] = True
            unknown[arm.tasks[arm.done]] = False
        return np.asarray(named | unknown)

    @cached_property
    def headline(self) -> str:
        """`score` where scores say more than passes do, else `pass_rate`."""
        for arm in self.arms.values():
            scores = arm.values("score")
            if (~np.isnan(scores) & (scores != arm.values("pass_rate"))).any():
                return "score"
        return "pass_rate"

    def records(self, metric: str) -> bool:
        return any(metric in arm.figures for arm in self.arms.values())

    def is_typical(self, metric: str) -> bool:
        """An arm's own metric keeps its name, even if that is one of ours."""
        return metric in TYPICAL and not self.records(metric)

    def scale(self, metric: str) -> Scale:
        if metric == "pass_rate" or metric.startswith(CHECK):
            return PASSES
        if metric == "score" and self.score_limits:
            return Scale(self.score_limits)
        seen = (arm.values(metric) for arm in self.arms.values())
        shares = not metric_named(metric).amount and not any(((each < 0) | (each > 1)).any() for each in seen)
        return Scale(SHARE if shares else None)

    def layout(self, tasks: Ints, *, paired: bool = False) -> Layout:
        return Layout(
            tasks,
            None if self.groups is None else self.groups[tasks],
            tasks_weigh_alike=paired or self.uneven,
        )

    def mean(self, tasks: Ints, values: Floats) -> float:
        """Of the values that are known."""
        known = ~np.isnan(values)
        return float(self.layout(tasks[known]).mean(values[known]) if self.uneven else values[known].mean())

    def are_same(self, arm: str | None, other: str | None) -> bool:
        return arm != other and self.same_as.get(arm or "", arm) == self.same_as.get(other or "", other)

    def ran_apart(self, arm: str, other: str) -> bool:
        """Whether one's results are from other runs than the other's, so that a provider may have drifted between."""
        arm, other = (self.same_as.get(name, name) for name in (arm, other))
        ours, theirs = self.origins.get(arm, {}), self.origins.get(other, {})
        is_apart = any(ours[task] != theirs[task] for task in ours.keys() & theirs.keys())
        return is_apart and not (arm in self.retested and other in self.retested)

    def select(self, name: str) -> Ints:
        """The tasks with this tag, or else the one with this id."""
        if name in self.tags:
            return self.tags[name]
        return np.array([index for index, task in enumerate(self.tasks) if task.id == name], dtype=np.int64)

    def on_tasks(self, tasks: Ints) -> Table:
        return replace(
            self, arms={name: arm.only(np.isin(arm.tasks, tasks)) for name, arm in self.arms.items()}
        )

    def until(self, trial: int | None) -> Table:
        if trial is None or self.uneven:
            return self
        return replace(self, arms={name: arm.only(arm.trials <= trial) for name, arm in self.arms.items()})


def cells_by_arm(results: Results, suite: str) -> dict[str, list[CellResult]]:
    """The cells that count, in the suite's order of arms, the control first. An arm with none is left out."""
    info = results.suites[suite]
    found: dict[str, list[CellResult]] = {arm.name: [] for arm in info.arms}
    for cell in results.cells:
        if cell.key.suite == suite and cell.role in COUNTED_ROLES:
            found.setdefault(cell.key.arm, []).append(cell)
    for arm, original in info.schedule.same_as.items() if info.schedule else ():
        if arm in found:
            found[arm] = found.get(original, [])
    return {arm: cells for arm, cells in found.items() if cells}


def table_of(suite: SuiteInfo, arms: Mapping[str, Sequence[CellResult]]) -> Table:
    planned = dict.fromkeys(cell.key.task for cells in arms.values() for cell in cells)
    tasks = [task for name, task in suite.tasks.items() if name in planned]
    tasks += [TaskInfo(name) for name in planned if name not in suite.tasks]
    table = replace(table_over(tasks, arms), uneven=suite.uneven)
    if (schedule := suite.schedule) is None:
        return table
    origins = _origins(suite, arms) if schedule.screens else {}
    return replace(table, same_as=schedule.same_as, origins=origins, retested=schedule.retested)


def _origins(
    suite: SuiteInfo, arms: Mapping[str, Sequence[CellResult]]
) -> dict[str, dict[str, frozenset[str | None]]]:
    found: dict[str, dict[str, frozenset[str | None]]] = {arm.name: {} for arm in suite.arms}
    for arm, cells in arms.items():
        for task, origin in {(cell.key.task, cell.reused_from) for cell in cells}:
            found[arm][task] = found[arm].get(task, frozenset()) | {origin}
    for task in suite.history.window:  # Where the control has no cell, its earlier versions stand in.
        found[suite.arms[0].name].setdefault(task, frozenset(["history"]))
    return found


def pairs_of(ours: Columns, theirs: Columns, *, uneven: bool) -> tuple[Columns, Columns]:
    """For figures that need pairs. Uneven arms pair their first cells on each task."""
    if uneven:
        ours, theirs = ours.first_of_each_task(), theirs.first_of_each_task()
    return ours.paired_with(theirs)


def shared_tasks(ours: Ints, theirs: Ints, our_values: Floats, their_values: Floats) -> tuple[Flags, Flags]:
    """On each side, the known values of tasks that have one on both."""
    mine, other = ~np.isnan(our_values), ~np.isnan(their_values)
    return mine & np.isin(ours, theirs[other]), other & np.isin(theirs, ours[mine])


def table_over(
    tasks: Sequence[TaskInfo], arms: Mapping[str, Sequence[CellResult]], keep: Collection[str] | None = None
) -> Table:
    """Numbers the tasks as given, so that two runs' tables pair up. `keep` names those whose cells count."""
    numbers = {task.id: index for index, task in enumerate(tasks) if keep is None or task.id in keep}
    kept = {arm: [cell for cell in cells if cell.key.task in numbers] for arm, cells in arms.items()}
    return Table(tasks, {arm: _columns(cells, numbers) for arm, cells in kept.items()})


def _columns(cells: Sequence[CellResult], numbers: Mapping[str, int]) -> Columns:
    figures: dict[str, list[float]] = defaultdict(lambda: [np.nan] * len(cells))
    for index, cell in enumerate(cells):
        for name, value in all_figures(cell).items():
            figures[name][index] = value
    return Columns(
        np.array([numbers[cell.key.task] for cell in cells], dtype=np.int64),
        np.array([cell.key.trial for cell in cells], dtype=np.int64),
        np.array([cell.outcome.status.final for cell in cells], dtype=bool),
        {name: np.array(values, dtype=float) for name, values in figures.items()},
        np.fromiter((cell.outcome.checks for cell in cells), dtype=object, count=len(cells)),
    )
