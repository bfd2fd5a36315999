"""Values summed up task by task, and the noise in their mean under each of the two questions.

The last axis runs over cells or tasks. Any axes before it are separate runs, so that a simulation
exercises the very code that reports use.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


class Scope(Enum):
    THESE_TASKS = "on these tasks"
    GENERAL = "on tasks like these"


class Noise(NamedTuple):
    value: Floats
    variance: Floats
    """Of one unit, such that `variance / size` estimates the variance of `value`."""
    size: float
    """The number of equally weighted units that would be as precise."""
    freedom: float
    within_tasks: bool = False
    """Whether `variance` leaves out the differences between tasks, and so is unbiased already."""
    unpaired: bool = False
    """It is of a difference between arms whose cells make no pairs."""


class Layout:
    """Which task each value belongs to, and what each task weighs."""

    def __init__(self, tasks: Ints, groups: Ints | None = None, *, tasks_weigh_alike: bool = False) -> None:
        self._task_of = tasks
        self._order = np.argsort(tasks, kind="stable")
        self.tasks, self._starts, self.sizes = np.unique(
            tasks[self._order], return_index=True, return_counts=True
        )
        shares = np.ones(len(self.sizes)) if tasks_weigh_alike else self.sizes
        self.weights: Floats = shares / shares.sum()
        self.groups = None if groups is None else Layout(groups[self._order][self._starts])
        self.repeated = bool(self.sizes.min() > 1)
        self.lopsided = tasks_weigh_alike and bool(self.sizes.max() > 2 * self.sizes.min())
        """Most of the mean's noise is that of the tasks with few cells, whose own noise is hardly known."""

    def sums(self, values: Floats) -> Floats:
        return np.add.reduceat(values[..., self._order], self._starts, axis=-1)

    def means(self, values: Floats) -> Floats:
        return self.sums(values) / self.sizes

    def mean(self, values: Floats) -> Floats:
        return np.asarray(self.means(values) @ self.weights)

    @cached_property
    def positions(self) -> Ints:
        """For each value, the place of its task in `tasks`."""
        return np.searchsorted(self.tasks, self._task_of)

    def unit_totals(self, values: Floats, scope: Scope) -> Floats:
        """For each value, what its unit adds to the mean. A unit is the value, or its task or group."""
        if scope is Scope.THESE_TASKS:
            return np.asarray(values * (self.weights / self.sizes)[self.positions])
        totals = self.means(values) * self.weights
        if self.groups:
            totals = self.groups.sums(totals)[..., self.groups.positions]
        return totals[..., self.positions]

    def sample(self, values: Floats) -> Sample:
        means = self.means(values)
        deviations = values[..., self._order] - np.repeat(means, self.sizes, axis=-1)
        return Sample(self, means, np.add.reduceat(deviations**2, self._starts, axis=-1))


@dataclass(frozen=True)
class Sample:
    layout: Layout
    means: Floats
    squares: Floats
    """Each task's sum of squares about its own mean."""

    def noise(self, scope: Scope, *, pooled: bool = False) -> Noise:
        """`pooled` counts the differences between tasks as noise even where repeats could tell them apart."""
        layout = self.layout
        value = np.asarray(self.means @ layout.weights)
        if scope is Scope.GENERAL:
            return self._between_tasks(value)
        leverage = layout.weights**2 / layout.sizes
        size = float(1 / leverage.sum())
        if layout.repeated and not pooled:
            # A rerun draws new trials, not new tasks: that some tasks are hard is no noise.
            variance = (self.squares / (layout.sizes - 1)) @ leverage * size
            return Noise(value, variance, size, size - len(layout.sizes), within_tasks=True)
        spread = self.squares / layout.sizes + (self.means - value[..., None]) ** 2
        return Noise(value, spread @ leverage * size, size, size - 1)

    def _between_tasks(self, value: Floats) -> Noise:
        weights, means = self.layout.weights, self.means
        if groups := self.layout.groups:
            means = groups.sums(means * weights) / groups.sums(weights)
            weights = groups.sums(weights)
        size = float(1 / (weights @ weights))
        return Noise(value, (means - value[..., None]) ** 2 @ weights**2 * size, size, size - 1)


def extreme_noises(layout: Layout, least: Floats, most: Floats, *, pooled: bool) -> list[Noise]:
    """Bounds on the noise of any one run whose values lie between `least` and `most`.

    Filling each gap with its worst value is not enough: that also swells the variance, and so may
    raise an interval's upper end. The mean and the variance are bounded apart.
    """
    lowest, highest = (layout.sample(ends).noise(Scope.THESE_TASKS, pooled=pooled) for ends in (least, most))
    known = (least == most).astype(float)
    if lowest.within_tasks:
        centres = (layout.sums(least * known) / np.maximum(layout.sums(known), 1))[layout.positions]
        middles = layout.means((least + most) / 2)[layout.positions]
    else:
        centres = np.full_like(least, least @ known / max(known.sum(), 1))
        middles = np.full_like(least, (lowest.value + highest.value) / 2)
    scale = layout.weights**2 / layout.sizes / (layout.sizes - lowest.within_tasks) * lowest.size
    calmest = layout.sums(known * (least - centres) ** 2) @ scale
    wildest = layout.sums(np.maximum((least - middles) ** 2, (most - middles) ** 2)) @ scale
    return [
        end._replace(variance=np.asarray(variance))
        for end in (lowest, highest)
        for variance in (calmest, wildest)
    ]
