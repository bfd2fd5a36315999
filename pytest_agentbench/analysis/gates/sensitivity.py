"""What a gate that passed could have missed."""

from __future__ import annotations

from typing import NamedTuple

from pytest_agentbench.analysis import figures
from pytest_agentbench.analysis.gates.tree import (
    Arithmetic,
    End,
    Expression,
    Gate,
    Number,
    Reference,
    is_paired,
    without_ends,
)
from pytest_agentbench.analysis.metrics import metric_named
from pytest_agentbench.stats.intervals import Limits

_MIRRORED = {">=": "<=", ">": "<", "<=": ">=", "<": ">", "==": "=="}
_POWER_FACTOR = 1.43
"""A change of so many half-widths of a 95% interval is caught four times in five."""
_WEAK_SHARE, _WEAK_RATIO = 0.25, 2.0
"""A gate is weak if it takes a change of this share of the range, or of this factor, to fail it."""


class Bound(NamedTuple):
    """A gate that holds one estimate to one side of a number."""

    estimate: Reference | Arithmetic
    reference: Reference
    bar: float
    at_least: bool
    lenient: bool
    """It fails only once the estimate is shown to be on the wrong side."""


class Blindness(NamedTuple):
    still_possible: float
    sentence: str
    warning: str | None

    @property
    def weak(self) -> bool:
        return self.warning is not None


def bound_of(gate: Gate) -> Bound | None:
    left, relation, right = gate.left, gate.relation, gate.right
    if isinstance(left, Number):
        left, relation, right = right, _MIRRORED[relation], left
    if is_paired(difference := Arithmetic("-", left, right)):
        left, right = difference, Number(0)
    estimate: Expression = without_ends(left)
    if relation == "==" or not isinstance(right, Number) or not isinstance(estimate, Reference | Arithmetic):
        return None
    if isinstance(estimate, Arithmetic) and not is_paired(estimate):
        return None
    at_least = relation[0] == ">"
    lenient = isinstance(left, End) and (left.side == "high") == at_least
    return Bound(estimate, gate.references[0], right.value, at_least, lenient)


def blindness(bound: Bound, low: float, high: float, limits: Limits | None) -> Blindness | None:
    """From the estimate's interval, and the range of one cell's figure. None if all of it is past the bar."""
    worst, metric = low if bound.at_least else high, bound.reference.metric
    if (worst >= bound.bar) if bound.at_least else (worst <= bound.bar):
        return None
    as_far_as = f"as {'low' if bound.at_least else 'high'} as"
    operator = bound.estimate.operator if isinstance(bound.estimate, Arithmetic) else None
    needed = None
    if operator == "/":
        sentence = f"The ratio may still be {as_far_as} {figures.change(metric, worst)}."
        factor = (high / low) ** (_POWER_FACTOR / 2) if low > 0 else 1
        if factor >= _WEAK_RATIO:
            needed = f"a change of {figures.change(metric, factor)}"
    else:
        if operator:
            change = "rise" if worst > 0 else "drop"
            sentence = f"A {change} of {figures.gap(metric, worst)} is still possible."
            if (worst > 0) == bound.at_least:
                sentence = f"The difference may still be as small as {figures.gap(metric, worst)}."
        else:
            label = (
                f"p{bound.reference.percentile} " * bool(bound.reference.percentile)
                + metric_named(metric).label
            )
            sentence = f"The {label} may still be {as_far_as} {figures.figure(metric, worst)}."
        margin = (high - low) / 2 * _POWER_FACTOR
        if limits and margin >= _WEAK_SHARE * (width := limits[1] - limits[0]):
            needed = f"a change of {figures.gap(metric, min(margin, width))}"
    warning = f"It could hardly have failed: that takes {needed} or so. Add trials or tasks."
    return Blindness(worst, sentence, warning if needed and bound.lenient else None)
