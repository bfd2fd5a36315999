"""Answers a gate from the cells.

Each part of a gate is worked out as a `Span`: its value, and the least and most that it could be had the
missing cells ended otherwise. A gate passes only if it holds over the whole span.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from pytest_agentbench.errors import suggest
from pytest_agentbench.report import figures
from pytest_agentbench.report.baseline import Baseline
from pytest_agentbench.report.columns import Columns, Table
from pytest_agentbench.report.gates import Arithmetic, End, Expression, Gate, Number, Reference
from pytest_agentbench.report.metrics import METRICS, metric_named
from pytest_agentbench.stats.confidence import Confidence
from pytest_agentbench.stats.intervals import (
    SHARE,
    Interval,
    Limits,
    Scale,
    amount_interval,
    interval_of,
    mean_interval,
    ratio_interval,
)
from pytest_agentbench.stats.samples import Flags, Floats, Ints, Scope, extreme_noises
from pytest_agentbench.text import count

GateOutcome = Literal["passed", "failed", "undecided"]

_MOST_LACKING = 0.1
_MOST_SUPPOSED = 3
_ROUNDING = 1e-9  # So that 0.7 - 0.75 >= -0.05 holds, as it does on paper.
_OPERATIONS: Mapping[str, Callable[[float, float], float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
}
_SIGNS_THAT_HOLD = {">=": {0, 1}, ">": {1}, "<=": {-1, 0}, "<": {-1}, "==": {0}}
_WORDS = {-1: "under", 0: "equal to", 1: "over"}


@dataclass(frozen=True)
class GateAnswer:
    gate: str
    outcome: GateOutcome
    value: float | None
    """Of the left side. Where the gate stands for every arm, of the arm that comes off worst."""
    reason: str
    toothless: bool = False
    """It passed, and with so few cells it would have passed whatever they gave."""


class Span(NamedTuple):
    value: float
    least: float
    most: float

    @classmethod
    def exactly(cls, value: float) -> Span:
        return cls(value, value, value)


class _Unanswerable(Exception):
    """The cells do not give this figure. The message says why."""


class _Values(NamedTuple):
    """For each cell or pair that should have a figure: what it has (or NaN), and what it could have."""

    tasks: Ints
    seen: Floats
    least: Floats
    most: Floats

    def only(self, chosen: Flags) -> _Values:
        return _Values(self.tasks[chosen], self.seen[chosen], self.least[chosen], self.most[chosen])


class Judge:
    def __init__(self, table: Table, baseline: Baseline | None, confidence: Confidence) -> None:
        self._table = table
        self._baseline = baseline
        self._confidence = confidence

    def answer(self, gate: Gate) -> GateAnswer:
        answers = []
        for arm, bound in self._for_each_arm(gate):
            answer, slack = self._reading(bound).answer(bound)
            if answer.outcome == "passed" and self._reading(bound).cannot_fail(bound):
                reason = f"{answer.reason} With so few cells it cannot fail: add trials or tasks."
                answer = replace(answer, reason=reason, toothless=True)
            if arm is not None:
                answer = replace(answer, reason=f"For {arm}, {answer.reason}")
            answers.append((("failed", "undecided", "passed").index(answer.outcome), slack, answer))
        if not answers:
            return GateAnswer(gate.text, "undecided", None, "There are no cells to judge it on.")
        worst = min(answers, key=lambda each: each[:2])[2]
        return replace(worst, reason=worst.reason[0].upper() + worst.reason[1:])

    def settles(self, gate: Gate) -> bool:
        """Whether more trials would hardly change the answer: the gate's whole interval is on one side."""
        return all(self._reading(bound).settles(bound) for _, bound in self._for_each_arm(gate))

    def _for_each_arm(self, gate: Gate) -> list[tuple[str | None, Gate]]:
        if all(reference.arm for reference in gate.references):
            return [(None, gate)]
        return [(arm, gate.for_arm(arm)) for arm in self._table.arms]

    def _reading(self, gate: Gate) -> _Reading:
        if self._baseline is None or not any(reference.baseline for reference in gate.references):
            return _Reading(self._table, None, self._confidence)
        sequential = self._confidence.sequential or self._baseline.sequential
        confidence = replace(self._confidence, sequential=sequential)
        return _Reading(self._table.on_tasks(self._baseline.shared), self._baseline.table, confidence)


class _Reading:
    """The figures for one gate whose references all name an arm."""

    def __init__(self, table: Table, earlier: Table | None, confidence: Confidence) -> None:
        self._table = table
        self._earlier = earlier
        self._confidence = confidence
        self._supposed: Mapping[Reference, float] = {}

    def cannot_fail(self, gate: Gate) -> bool:
        """Tries a gate on an interval of pass rates with each arm passing all cells, and none."""
        rates = list(dict.fromkeys(gate.references))
        has_interval = (_without_ends(gate.left), _without_ends(gate.right)) != (gate.left, gate.right)
        if (
            not has_interval
            or len(rates) > _MOST_SUPPOSED
            or any(rate.metric != "pass_rate" for rate in rates)
        ):
            return False
        for extremes in itertools.product((0.0, 1.0), repeat=len(rates)):
            self._supposed = dict(zip(rates, extremes, strict=True))
            if self.answer(gate)[0].outcome != "passed":
                return False
        return True

    def answer(self, gate: Gate) -> tuple[GateAnswer, float]:
        """Also by how much the gate holds."""
        try:
            left, right = self._span(gate.left), self._span(gate.right)
        except _Unanswerable as cause:
            return GateAnswer(gate.text, "undecided", None, f"{cause}."), 0
        holding = _SIGNS_THAT_HOLD[gate.relation]
        possible = _signs(left, right)
        outcome: GateOutcome = (
            "passed" if possible <= holding else "undecided" if possible & holding else "failed"
        )
        sign = _sign(left.value, right.value)
        holds = sign in holding
        shown, bar = _told_apart(left.value, right.value)
        reason = f"the value is {shown}, which is {_WORDS[sign]} {bar}"
        if outcome == "undecided":
            reason += f", but {self._doubt(gate, left)}"
        slack = abs(left.value - right.value) * (1 if holds else -1)
        return GateAnswer(gate.text, outcome, left.value, f"{reason}."), slack

    def settles(self, gate: Gate) -> bool:
        difference = Arithmetic("-", _without_ends(gate.left), _without_ends(gate.right))
        try:
            low, high = self._interval(
                difference, self._confidence.shared_by(len(list(estimates(difference))))
            )
        except _Unanswerable:
            return False
        holding, possible = (
            _SIGNS_THAT_HOLD[gate.relation],
            _signs(Span(0, low.least, high.most), Span(0, 0, 0)),
        )
        foreseen = "passed" if possible <= holding else None if possible & holding else "failed"
        return foreseen == self.answer(gate)[0].outcome

    def _doubt(self, gate: Gate, left: Span) -> str:
        owners = {(each.baseline, each.arm, each.selector): each for each in gate.references}
        missing = sum(int((~self._cells(each).done).sum()) for each in owners.values())
        cells = count(missing, "cell") + " with no result" if missing else "cells that lack the figure"
        if left.least == left.most or not math.isfinite(left.most - left.least):
            return f"{cells} could change that"
        return (
            f"{cells} could make it anything from {figures.number(left.least)} to {figures.number(left.most)}"
        )

    def _span(self, expression: Expression) -> Span:
        match expression:
            case Number(value):
                return Span.exactly(value)
            case Reference():
                values = self._values(expression, self._cells(expression))
                return Span(
                    float(np.nanmean(values.seen)), float(values.least.mean()), float(values.most.mean())
                )
            case Arithmetic(sign, left, right):
                return _combine(sign, self._span(left), self._span(right))
            case End(side, inner):
                low, high = self._interval(inner, self._confidence.shared_by(len(list(estimates(inner)))))
                end = low if side == "low" else high
                if not math.isfinite(end.value):
                    raise _Unanswerable("it divides by a figure that may be 0")
                return end

    def _interval(self, expression: Expression, confidence: Confidence) -> tuple[Span, Span]:
        """A difference or ratio of two arms is paired. Other arithmetic joins separate intervals."""
        match expression:
            case Number(value):
                return Span.exactly(value), Span.exactly(value)
            case Reference():
                return self._of_mean(expression, confidence)
            case Arithmetic(sign, Reference() as left, Reference() as right) if is_paired(expression):
                return self._of_pairs(sign, left, right, confidence)
            case Arithmetic(sign, left, right):
                return _combine_intervals(
                    sign, self._interval(left, confidence), self._interval(right, confidence)
                )
            case End(_, inner):
                return self._interval(inner, confidence)

    def _of_mean(self, reference: Reference, confidence: Confidence) -> tuple[Span, Span]:
        values = self._values(reference, self._cells(reference))
        if metric_named(reference.metric).amount and values.least.any():
            layout = self._table.layout(values.tasks)
            return _exact_ends(amount_interval(layout, values.least, Scope.THESE_TASKS, confidence))
        return self._ends(values, self._table.scale(reference.metric), confidence, paired=False)

    def _of_pairs(
        self, sign: str, left: Reference, right: Reference, confidence: Confidence
    ) -> tuple[Span, Span]:
        ours, theirs = self._cells(left).paired_with(self._cells(right))
        if not len(ours):
            raise _Unanswerable("its two sides share no task and trial")
        first, second = self._values(left, ours, aligned=True), self._values(right, theirs, aligned=True)
        whole = ~np.isnan(first.least + second.least)
        if np.isnan(first.seen - second.seen).all():
            raise _Unanswerable("no pair of cells has the figure on both sides")
        first, second = first.only(whole), second.only(whole)
        if sign == "-":
            gaps = _Values(
                first.tasks, first.seen - second.seen, first.least - second.most, first.most - second.least
            )
            return self._ends(gaps, self._table.scale(left.metric).of_differences(), confidence, paired=True)
        if not second.seen.any():
            raise _Unanswerable("it divides by 0")
        if not first.seen.any():
            return Span.exactly(0), Span.exactly(0)
        layout = self._table.layout(first.tasks, paired=True)
        return _exact_ends(ratio_interval(layout, first.seen, second.seen, Scope.THESE_TASKS, confidence))

    def _ends(
        self, values: _Values, scale: Scale, confidence: Confidence, *, paired: bool
    ) -> tuple[Span, Span]:
        known = ~np.isnan(values.seen)
        sample = self._table.layout(values.tasks[known], paired=paired).sample(values.seen[known])
        now = mean_interval(sample, scale, Scope.THESE_TASKS, confidence)
        if known.all():
            return _exact_ends(now)
        layout = self._table.layout(values.tasks, paired=paired)
        noises = extreme_noises(layout, values.least, values.most, pooled=confidence.sequential)
        possible = [interval_of(noise, scale, Scope.THESE_TASKS, confidence) for noise in noises]
        lows, highs = (
            [float(each.low) for each in (now, *possible)],
            [float(each.high) for each in (now, *possible)],
        )
        return Span(lows[0], min(lows), max(lows)), Span(highs[0], min(highs), max(highs))

    def _cells(self, reference: Reference) -> Columns:
        table = self._earlier if reference.baseline else self._table
        if table is None:
            raise _Unanswerable("there is no baseline run of this suite")
        cells = table.arms.get(str(reference.arm))
        if cells is not None and reference.selector:
            cells = cells.only(np.isin(cells.tasks, self._table.select(reference.selector)))
        if cells is None or not len(cells):
            shared = " on tasks that are the same in both runs" if self._earlier else ""
            raise _Unanswerable(f"there are no cells for {_owner(reference)}{shared}")
        return cells

    def _values(self, reference: Reference, cells: Columns, *, aligned: bool = False) -> _Values:
        """With `aligned`, a cell that does not count stays in its place, as NaN throughout."""
        metric, seen = reference.metric, cells.values(reference.metric)
        if reference in self._supposed:
            seen = np.where(np.isnan(seen), np.nan, self._supposed[reference])
        due = np.ones(len(cells), dtype=bool)
        if metric in ("pass_rate", "checks_passed", "score"):
            due = (self._table.has_score if metric == "score" else self._table.checked)[cells.tasks]
        if metric == "pass_rate":
            due = due & ~(cells.done & np.isnan(seen))
        lacking = due & np.isnan(seen)
        if np.isnan(seen).all():
            known = metric in METRICS or not cells.done.any()
            hint = "" if known else f". {suggest(metric, cells.figures).rstrip('.')}"
            raise _Unanswerable(f"no cell of {_owner(reference)} has a figure for {metric}{hint}")
        least = most = seen
        if limits := self._worst_case(metric):
            least, most = np.where(lacking, limits[0], seen), np.where(lacking, limits[1], seen)
        elif metric == "score" and (missing := int((lacking & ~cells.done).sum())):
            raise _Unanswerable(
                f"there is no result for {count(missing, 'cell')} of {_owner(reference)}, and a score with no"
                " declared range has no worst case"
            )
        elif lacking.sum() > _MOST_LACKING * due.sum():
            raise _Unanswerable(
                f"{metric} is unknown for {lacking.sum():,} of the {count(int(due.sum()), 'cell')} of"
                f" {_owner(reference)}, which is over a tenth"
            )
        values = _Values(cells.tasks, seen, least, most)
        return values if aligned else values.only(~np.isnan(least))

    def _worst_case(self, metric: str) -> Limits | None:
        if metric == "score":
            return self._table.score_limits
        return SHARE if metric_named(metric).unit == "share" else None


def is_paired(expression: Expression) -> bool:
    match expression:
        case Arithmetic(sign, Reference() as left, Reference() as right):
            alike = (left.metric, left.selector) == (right.metric, right.selector)
            return alike and (sign == "-" or (sign == "/" and metric_named(left.metric).amount))
    return False


def estimates(expression: Expression) -> Iterator[Expression]:
    """The parts that each get an interval of their own."""
    match expression:
        case Arithmetic(_, left, right) if not is_paired(expression):
            yield from estimates(left)
            yield from estimates(right)
        case End(_, inner):
            yield from estimates(inner)
        case Reference() | Arithmetic():
            yield expression


def _without_ends(expression: Expression) -> Expression:
    match expression:
        case End(_, inner):
            return inner
        case Arithmetic(sign, left, right):
            return Arithmetic(sign, _without_ends(left), _without_ends(right))
    return expression


def _owner(reference: Reference) -> str:
    selector = f"[{reference.selector}]" if reference.selector else ""
    return f"{'baseline.' * reference.baseline}{reference.arm}{selector}"


def _exact_ends(interval: Interval) -> tuple[Span, Span]:
    return Span.exactly(float(interval.low)), Span.exactly(float(interval.high))


def _combine(sign: str, left: Span, right: Span) -> Span:
    if sign == "/" and right.value == 0:
        raise _Unanswerable("it divides by 0")
    value = _OPERATIONS[sign](left.value, right.value)
    if not math.isfinite(value):
        raise _Unanswerable("its arithmetic overflows")
    return Span(value, *_extremes(sign, (left.least, left.most), (right.least, right.most)))


def _combine_intervals(sign: str, left: tuple[Span, Span], right: tuple[Span, Span]) -> tuple[Span, Span]:
    now = _extremes(sign, (left[0].value, left[1].value), (right[0].value, right[1].value))
    widest = _extremes(sign, (left[0].least, left[1].most), (right[0].least, right[1].most))
    if not math.isfinite(widest[1] - widest[0]):
        return Span(now[0], *widest), Span(now[1], *widest)
    # An end of the result comes from one end of each side, and each of those has its own span.
    corners = [_extremes(sign, (a.least, a.most), (b.least, b.most)) for a in left for b in right]
    low = Span(now[0], widest[0], min(most for _, most in corners))
    return low, Span(now[1], max(least for least, _ in corners), widest[1])


def _extremes(sign: str, left: Limits, right: Limits) -> Limits:
    if (sign == "/" and right[0] <= 0 <= right[1]) or not all(map(math.isfinite, (*left, *right))):
        return -math.inf, math.inf
    corners = [_OPERATIONS[sign](a, b) for a in left for b in right]
    return min(corners), max(corners)


def _sign(left: float, right: float) -> int:
    if math.isclose(left, right, rel_tol=_ROUNDING, abs_tol=1e-12):
        return 0
    return 1 if left > right else -1


def _signs(left: Span, right: Span) -> set[int]:
    """Which of under, equal and over the left side could be."""
    return set(range(_sign(left.least, right.most), _sign(left.most, right.least) + 1))


def _told_apart(value: float, bar: float) -> tuple[str, str]:
    """With enough digits that a near miss does not read as a hit."""
    digits = 3
    while digits < 12 and _sign(value, bar) and figures.number(value, digits) == figures.number(bar, digits):
        digits += 1
    return figures.number(value, digits), figures.number(bar, digits + 1)
