"""Mantel and Haenszel's test of two pass rates with tasks as strata, and where trials help it most."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pytest_agentbench.stats.samples import Floats, Ints

_CHEAPEST = 0.1
"""No task is taken to cost less than this share of the mean, or a free one would get every trial."""


class Counts(NamedTuple):
    """One entry a task."""

    passes: Floats
    trials: Floats

    def plus(self, other: Counts) -> Counts:
        return Counts(self.passes + other.passes, self.trials + other.trials)

    @property
    def vary(self) -> bool:
        """Whether any task has both a pass and a failure."""
        return bool(((self.passes > 0) & (self.passes < self.trials)).any())

    def rates(self, prior: Floats | float = 0.5, weight: float = 1) -> Floats:
        """Returns each task's pass rate, drawn towards `prior` as if by `weight` more trials."""
        return np.asarray((self.passes + weight * prior) / (self.trials + weight))


class Gap(NamedTuple):
    """A difference in pass rate, in which a task weighs more the more cells it has on both sides."""

    value: float
    error: float

    @property
    def z(self) -> float:
        return self.value / self.error


def gap(ours: Counts, theirs: Counts) -> Gap:
    both = (ours.trials > 0) & (theirs.trials > 0)
    if not both.any():
        return Gap(0, 1)
    mine, other = ours.trials[both], theirs.trials[both]
    size, passes = mine + other, (ours.passes + theirs.passes)[both]
    excess = float((ours.passes[both] - mine * passes / size).sum())
    variance = float((mine * other * passes * (size - passes) / size**2 / (size - 1)).sum())
    weight = float((mine * other / size).sum())
    # Where all cells agree the variance is 0, but one that did not would have made it about this.
    return Gap(excess / weight, (variance or 0.25) ** 0.5 / weight)


def net_loss(ours: Counts, theirs: Counts) -> int:
    """Returns how many more tasks went from always passing to never passing than the other way."""
    both = (ours.trials > 0) & (theirs.trials > 0)
    lost = (ours.passes == 0) & (theirs.passes == theirs.trials)
    won = (theirs.passes == 0) & (ours.passes == ours.trials)
    return int((both & lost).sum() - (both & won).sum())


def telling_trials(rates: Floats, costs: Floats, passes: float, most: Floats) -> Ints:
    """Shares out the price of so many passes over all tasks, with at most `most` trials for each.

    A task's share grows with its noise, since one that always or never passes tells nothing, and falls with its cost.
    """
    costs = np.maximum(costs, _CHEAPEST * costs.mean()) if costs.any() else np.ones(len(costs))
    worth, budget = (rates * (1 - rates)) ** 2 / costs, passes * costs.sum()
    low, high = 0.0, float((most / worth).max(initial=0)) + 1
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (
            (middle, high) if np.minimum(np.rint(middle * worth), most) @ costs <= budget else (low, middle)
        )
    return np.asarray(np.minimum(np.rint(low * worth), most), dtype=np.int64)
