"""Arithmetic on figures that missing cells could still change."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import NamedTuple

from pytest_agentbench.stats.intervals import (
    Interval,
    Limits,
)

_ROUNDING = 1e-9  # So that 0.7 - 0.75 >= -0.05 holds, as it does on paper.
_OPERATIONS: Mapping[str, Callable[[float, float], float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
}


class GateValue(NamedTuple):
    """A value, and the least and most that it could be had the missing cells ended otherwise."""

    value: float
    least: float
    most: float

    @classmethod
    def exactly(cls, value: float) -> GateValue:
        return cls(value, value, value)

    def moved_to(self, value: float | None) -> GateValue:
        """Returns a better estimate of the same figure, which the missing cells could still change as much."""
        if value is None:
            return self
        if self.least == self.most:
            return GateValue.exactly(value)
        return GateValue(value, min(self.least, value), max(self.most, value))


Ends = tuple[GateValue, GateValue]
"""The low and the high end of an interval."""


class Unanswerable(Exception):
    """The cells do not give this figure. The message says why."""


def no_spread(value: float) -> Ends:
    return GateValue.exactly(value), GateValue.exactly(value)


def exact_ends(interval: Interval) -> Ends:
    return GateValue.exactly(float(interval.low)), GateValue.exactly(float(interval.high))


def combine(sign: str, left: GateValue, right: GateValue) -> GateValue:
    if sign == "/" and right.value == 0:
        raise Unanswerable("it divides by 0")
    value = _OPERATIONS[sign](left.value, right.value)
    if not math.isfinite(value):
        raise Unanswerable("its arithmetic overflows")
    return GateValue(value, *_extremes(sign, (left.least, left.most), (right.least, right.most)))


def combine_intervals(sign: str, left: Ends, right: Ends) -> Ends:
    now = _extremes(sign, (left[0].value, left[1].value), (right[0].value, right[1].value))
    widest = _extremes(sign, (left[0].least, left[1].most), (right[0].least, right[1].most))
    if not math.isfinite(widest[1] - widest[0]):
        return GateValue(now[0], *widest), GateValue(now[1], *widest)
    # An end of the result comes from one end of each side, and each of those has its own span.
    corners = [_extremes(sign, (a.least, a.most), (b.least, b.most)) for a in left for b in right]
    low = GateValue(now[0], widest[0], min(most for _, most in corners))
    return low, GateValue(now[1], max(least for least, _ in corners), widest[1])


def _extremes(sign: str, left: Limits, right: Limits) -> Limits:
    if (sign == "/" and right[0] <= 0 <= right[1]) or not all(map(math.isfinite, (*left, *right))):
        return -math.inf, math.inf
    corners = [_OPERATIONS[sign](a, b) for a in left for b in right]
    return min(corners), max(corners)


def sign_of(left: float, right: float) -> int:
    if math.isclose(left, right, rel_tol=_ROUNDING, abs_tol=1e-12):
        return 0
    return 1 if left > right else -1


def possible_signs(left: GateValue, right: GateValue) -> set[int]:
    """Which of under, equal and over the left side could be."""
    return set(range(sign_of(left.least, right.most), sign_of(left.most, right.least) + 1))
