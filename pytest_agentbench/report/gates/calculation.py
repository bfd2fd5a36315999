"""Works a gate out from the cells. It passes only if it holds however the missing ones might have ended."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from pytest_agentbench.errors import suggest
from pytest_agentbench.report import figures
from pytest_agentbench.report.columns import Columns, Table, pairs_of, shared_tasks
from pytest_agentbench.report.confirmation import BROKEN_TASKS, Confirmation, how_to_make_history
from pytest_agentbench.report.gates.sensitivity import Blindness, blindness, bound_of
from pytest_agentbench.report.gates.spans import (
    Span,
    Unanswerable,
    combine,
    combine_intervals,
    exact_ends,
    possible_signs,
    sign_of,
)
from pytest_agentbench.report.gates.tree import (
    Arithmetic,
    End,
    Expression,
    Gate,
    Number,
    Reference,
    estimates,
    is_paired,
    without_ends,
)
from pytest_agentbench.report.metrics import METRICS, TYPICAL, metric_named
from pytest_agentbench.stats.confidence import Confidence
from pytest_agentbench.stats.intervals import (
    SHARE,
    Interval,
    Limits,
    Scale,
    amount_interval,
    interval_of,
    is_pooled,
    mean_interval,
    ratio_interval,
)
from pytest_agentbench.stats.samples import Flags, Floats, Ints, Sample, Scope, extreme_noises
from pytest_agentbench.stats.typical import exponential, log_ratios, typical_interval
from pytest_agentbench.stats.unpaired import Side, extreme_gap_noises, gap_noise, unpaired_ratio_interval
from pytest_agentbench.text import count, listed

GateOutcome = Literal["passed", "failed", "undecided"]

_MOST_LACKING = 0.1
_MOST_SUPPOSED = 3
_SIGNS_THAT_HOLD = {">=": {0, 1}, ">": {1}, "<=": {-1, 0}, "<": {-1}, "==": {0}}
_WORDS = {-1: "under", 0: "equal to", 1: "over"}


@dataclass(frozen=True)
class GateAnswer:
    gate: str
    outcome: GateOutcome
    value: float | None
    """Of the left side. Where the gate stands for every arm, of the arm that comes off worst."""
    reason: str
    cannot_fail: bool = False
    """It passed, and with so few cells it would have passed whatever they gave."""
    still_possible: float | None = None
    """It passed, and its figure's interval reaches this far to the wrong side."""
    weak: bool = False
    """It passed, and only a very large change would have failed it."""
    caveat: str = ""
    """These two in words."""


class _Values(NamedTuple):
    """For each cell or pair that should have a figure: what it has (or NaN), and what it could have."""

    tasks: Ints
    seen: Floats
    least: Floats
    most: Floats

    def only(self, chosen: Flags) -> _Values:
        return _Values(self.tasks[chosen], self.seen[chosen], self.least[chosen], self.most[chosen])


class GateCalculation:
    """The figures for one gate whose references all name an arm."""

    def __init__(
        self,
        table: Table,
        earlier: Table | None,
        confidence: Confidence,
        confirmed: Mapping[str, Confirmation],
    ) -> None:
        self._confirmed = confirmed
        self._uneven = table.uneven or (earlier is not None and earlier.uneven)
        self._table = table
        self._earlier = earlier
        self._confidence = confidence
        self._supposed: Mapping[Reference, float] = {}

    def cannot_fail(self, gate: Gate) -> bool:
        """Tries a gate on an interval of pass rates with each arm passing all cells, and none."""
        rates = list(dict.fromkeys(gate.references))
        has_interval = (without_ends(gate.left), without_ends(gate.right)) != (gate.left, gate.right)
        if (
            not has_interval
            or len(rates) > _MOST_SUPPOSED
            or any(self._table.are_same(a.arm, b.arm) for a, b in itertools.combinations(rates, 2))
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
        except Unanswerable as cause:
            return GateAnswer(gate.text, "undecided", None, f"{cause}."), 0
        holding = _SIGNS_THAT_HOLD[gate.relation]
        possible = possible_signs(left, right)
        outcome: GateOutcome = (
            "passed" if possible <= holding else "undecided" if possible & holding else "failed"
        )
        sign = sign_of(left.value, right.value)
        holds = sign in holding
        shown, bar = _told_apart(left.value, right.value)
        reason = f"the value is {shown}, which is {_WORDS[sign]} {bar}"
        if outcome == "undecided":
            reason += f", but {self._doubt(gate, left)}"
        slack = abs(left.value - right.value) * (1 if holds else -1)
        return GateAnswer(gate.text, outcome, left.value, f"{reason}."), slack

    def blindness(self, gate: Gate) -> Blindness | None:
        if (bound := bound_of(gate)) is None or self.counts_broken(gate):
            return None
        try:
            low, high = self._interval(bound.estimate, self._confidence)
        except Unanswerable:
            return None
        metric = bound.reference.metric
        return blindness(bound, low.value, high.value, self._table.scale(TYPICAL.get(metric, metric)).limits)

    def counts_broken(self, gate: Gate) -> bool:
        return any(map(self._is_broken_tasks, gate.references))

    def settles(self, gate: Gate) -> bool:
        difference = Arithmetic("-", without_ends(gate.left), without_ends(gate.right))
        try:
            low, high = self._interval(
                difference, self._confidence.shared_by(len(list(estimates(difference))))
            )
        except Unanswerable:
            return False
        holding, possible = (
            _SIGNS_THAT_HOLD[gate.relation],
            possible_signs(Span(0, low.least, high.most), Span(0, 0, 0)),
        )
        foreseen = "passed" if possible <= holding else None if possible & holding else "failed"
        return foreseen == self.answer(gate)[0].outcome

    def _doubt(self, gate: Gate, left: Span) -> str:
        if self.counts_broken(gate):
            tasks = [
                task
                for each in gate.references
                if (found := self._confirmed.get(str(each.arm)))
                for task in found.open
            ]
            return f"cells with no result could still show these to be broken: {listed(tasks)}"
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
            case Reference() if self._is_broken_tasks(expression):
                return self._broken_tasks(expression)
            case Reference() | Arithmetic() if typical := self._typical(expression, self._confidence):
                return Span.exactly(float(typical.value))
            case Reference():
                values = self._values(expression, self._cells(expression))
                return Span(*(self._table_of(expression).mean(values.tasks, each) for each in values[1:]))
            case Arithmetic(sign, left, right):
                return combine(sign, self._span(left), self._span(right))
            case End(side, inner):
                low, high = self._interval(inner, self._confidence.shared_by(len(list(estimates(inner)))))
                end = low if side == "low" else high
                if not math.isfinite(end.value):
                    raise Unanswerable("it divides by a figure that may be 0")
                return end

    def _interval(self, expression: Expression, confidence: Confidence) -> tuple[Span, Span]:
        """A difference or ratio of two arms is paired. Other arithmetic joins separate intervals."""
        match expression:
            case Number(value):
                return Span.exactly(value), Span.exactly(value)
            case Reference() if self._is_broken_tasks(expression):
                raise Unanswerable(f"{BROKEN_TASKS} is a count, and has no interval")
            case Arithmetic(sign, Reference() as left, Reference() as right) if (
                is_paired(expression)
                and left.baseline == right.baseline
                and self._table.are_same(left.arm, right.arm)
            ):
                return Span.exactly(float(sign == "/")), Span.exactly(float(sign == "/"))
            case Reference() | Arithmetic() if typical := self._typical(expression, confidence):
                if not np.isfinite(typical.high):
                    raise Unanswerable("there are too few cells to bound a typical figure")
                return exact_ends(typical)
            case Reference():
                return self._of_mean(expression, confidence)
            case Arithmetic(sign, Reference() as left, Reference() as right) if is_paired(expression):
                return (self._of_tasks if self._uneven else self._of_pairs)(sign, left, right, confidence)
            case Arithmetic(sign, left, right):
                return combine_intervals(
                    sign, self._interval(left, confidence), self._interval(right, confidence)
                )
            case End(_, inner):
                return self._interval(inner, confidence)

    def _is_broken_tasks(self, reference: Reference) -> bool:
        """An arm's own metric keeps the name."""
        return reference.metric == BROKEN_TASKS and not self._table.records(BROKEN_TASKS)

    def _broken_tasks(self, reference: Reference) -> Span:
        found = None if reference.baseline else self._confirmed.get(str(reference.arm))
        if found is None:
            raise Unanswerable(f"only a run with --confirm, of the arm and a control, has {BROKEN_TASKS}")
        if reference.arm == found.control:
            raise Unanswerable(
                f"the control has no {BROKEN_TASKS}, and {found.control} is the control, since it comes first."
                " Put the arm to compare it with first in --arms"
            )
        if not found.has_history:
            raise Unanswerable(how_to_make_history(found.control))
        chosen = (
            self._table.select(reference.selector) if reference.selector else range(len(self._table.tasks))
        )
        names = {self._table.tasks[index].id for index in chosen}
        if names and names <= {*found.unjudged}:
            raise Unanswerable(how_to_make_history(found.control))
        broken = sum(each.task in names for each in found.broken)
        return Span(broken, broken, broken + len(names.intersection(found.open)))

    def _typical(self, expression: Expression, confidence: Confidence) -> Interval | None:
        """Of one arm's typical figure, or of the typical shift or ratio between two. Else None."""
        match expression:
            case Reference() if self._table.is_typical(expression.metric):
                return typical_interval(self._typical_values(expression)[0], confidence)
            case Arithmetic(sign, Reference() as left, Reference() as right) if is_paired(
                expression
            ) and self._table.is_typical(left.metric):
                ours, theirs = self._typical_values(left, right)
                if sign == "-":
                    return typical_interval(ours - theirs, confidence)
                found = typical_interval(log_ratios(ours, theirs), confidence)
                return (
                    exponential(found)
                    if np.isfinite(found.high)
                    else found._replace(value=np.exp(found.value))
                )
        return None

    def _typical_values(self, *references: Reference) -> Floats:
        """A row for each side. Ranks have no worst case worth the name, so a tenth of them may be lacking."""
        metric, sides = TYPICAL[references[0].metric], [self._cells(each) for each in references]
        if len(sides) > 1:
            sides = list(pairs_of(sides[0], sides[1], uneven=self._uneven))
        elif self._uneven:
            sides = [sides[0].first_of_each_task()]
        values = np.array([side.values(metric) for side in sides])
        due = (
            self._table.has_score[sides[0].tasks] if metric == "score" else np.ones(len(sides[0]), dtype=bool)
        )
        whole = ~np.isnan(values.sum(axis=0))
        if not whole.any() or (due & ~whole).sum() > _MOST_LACKING * due.sum():
            raise Unanswerable(
                f"{metric} is unknown for over a tenth of the cells of {_owner(references[0])}"
            )
        return values[:, whole]

    def _of_mean(self, reference: Reference, confidence: Confidence) -> tuple[Span, Span]:
        values = self._values(reference, self._cells(reference))
        if metric_named(reference.metric).amount and values.least.any():
            layout = self._table.layout(values.tasks, paired=self._table_of(reference).uneven)
            return exact_ends(amount_interval(layout, values.least, Scope.THESE_TASKS, confidence))
        return self._ends(
            values, self._table.scale(reference.metric), confidence, paired=self._table_of(reference).uneven
        )

    def _of_tasks(
        self, sign: str, left: Reference, right: Reference, confidence: Confidence
    ) -> tuple[Span, Span]:
        """Where the arms' cells make no pairs."""
        first, second = (self._values(each, self._cells(each)) for each in (left, right))

        def sides(ours: Floats, theirs: Floats) -> tuple[Side, Side]:
            mine, other = shared_tasks(first.tasks, second.tasks, ours, theirs)
            if not mine.any():
                raise Unanswerable("no task has the figure on both sides")
            layout = partial(self._table.layout, paired=True)
            return (layout(first.tasks[mine]), ours[mine]), (layout(second.tasks[other]), theirs[other])

        def samples(ours: Floats, theirs: Floats) -> tuple[Sample, Sample]:
            above, below = sides(ours, theirs)
            return above[0].sample(above[1]), below[0].sample(below[1])

        if sign == "/":
            above, below = sides(first.seen, second.seen)
            if not below[1].any():
                raise Unanswerable("it divides by 0")
            if not above[1].any():
                return Span.exactly(0), Span.exactly(0)
            return exact_ends(unpaired_ratio_interval(above, below, Scope.THESE_TASKS, confidence))
        noises = [gap_noise(*samples(first.seen, second.seen), Scope.THESE_TASKS)]
        unknown = np.concatenate([side.tasks[np.isnan(side.seen)] for side in (first, second)])
        if len(unknown) and (limits := self._worst_case(left.metric)):
            lowest, highest = samples(first.least, second.most), samples(first.most, second.least)
            noises += extreme_gap_noises(
                lowest, highest, np.isin(lowest[0].layout.tasks, unknown), limits[1] - limits[0]
            )
        scale = self._table.scale(left.metric).of_differences()
        return _spans([interval_of(noise, scale, Scope.THESE_TASKS, confidence) for noise in noises])

    def _of_pairs(
        self, sign: str, left: Reference, right: Reference, confidence: Confidence
    ) -> tuple[Span, Span]:
        ours, theirs = self._cells(left).paired_with(self._cells(right))
        if not len(ours):
            raise Unanswerable("its two sides share no task and trial")
        first, second = self._values(left, ours, aligned=True), self._values(right, theirs, aligned=True)
        whole = ~np.isnan(first.least + second.least)
        if np.isnan(first.seen - second.seen).all():
            raise Unanswerable("no pair of cells has the figure on both sides")
        first, second = first.only(whole), second.only(whole)
        if sign == "-":
            gaps = _Values(
                first.tasks, first.seen - second.seen, first.least - second.most, first.most - second.least
            )
            return self._ends(gaps, self._table.scale(left.metric).of_differences(), confidence, paired=True)
        if not second.seen.any():
            raise Unanswerable("it divides by 0")
        if not first.seen.any():
            return Span.exactly(0), Span.exactly(0)
        layout = self._table.layout(first.tasks, paired=True)
        return exact_ends(ratio_interval(layout, first.seen, second.seen, Scope.THESE_TASKS, confidence))

    def _ends(
        self, values: _Values, scale: Scale, confidence: Confidence, *, paired: bool
    ) -> tuple[Span, Span]:
        known = ~np.isnan(values.seen)
        sample = self._table.layout(values.tasks[known], paired=paired).sample(values.seen[known])
        now = mean_interval(sample, scale, Scope.THESE_TASKS, confidence)
        if known.all():
            return exact_ends(now)
        layout = self._table.layout(values.tasks, paired=paired)
        noises = extreme_noises(
            layout, values.least, values.most, pooled=is_pooled(layout, scale, confidence)
        )
        return _spans([now, *(interval_of(noise, scale, Scope.THESE_TASKS, confidence) for noise in noises)])

    def _table_of(self, reference: Reference) -> Table:
        return self._earlier if reference.baseline and self._earlier else self._table

    def _cells(self, reference: Reference) -> Columns:
        table = self._earlier if reference.baseline else self._table
        if table is None:
            raise Unanswerable("there is no baseline run of this suite")
        cells = table.arms.get(str(reference.arm))
        if cells is not None and reference.selector:
            cells = cells.only(np.isin(cells.tasks, self._table.select(reference.selector)))
        if cells is None or not len(cells):
            shared = " on tasks that are the same in both runs" if self._earlier else ""
            raise Unanswerable(f"there are no cells for {_owner(reference)}{shared}")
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
            raise Unanswerable(f"no cell of {_owner(reference)} has a figure for {metric}{hint}")
        least = most = seen
        if limits := self._worst_case(metric):
            least, most = np.where(lacking, limits[0], seen), np.where(lacking, limits[1], seen)
        elif metric == "score" and (missing := int((lacking & ~cells.done).sum())):
            raise Unanswerable(
                f"there is no result for {count(missing, 'cell')} of {_owner(reference)}, and a score with no"
                " declared range has no worst case"
            )
        elif lacking.sum() > _MOST_LACKING * due.sum():
            raise Unanswerable(
                f"{metric} is unknown for {lacking.sum():,} of the {count(int(due.sum()), 'cell')} of"
                f" {_owner(reference)}, which is over a tenth"
            )
        values = _Values(cells.tasks, seen, least, most)
        return values if aligned else values.only(~np.isnan(least))

    def _worst_case(self, metric: str) -> Limits | None:
        if metric == "score":
            return self._table.score_limits
        return SHARE if metric_named(metric).unit == "share" else None


def _spans(intervals: Sequence[Interval]) -> tuple[Span, Span]:
    """The first is the one that the cells give, and the rest are what the missing ones could make of it."""
    lows, highs = [float(each.low) for each in intervals], [float(each.high) for each in intervals]
    return Span(lows[0], min(lows), max(lows)), Span(highs[0], min(highs), max(highs))


def _owner(reference: Reference) -> str:
    selector = f"[{reference.selector}]" if reference.selector else ""
    return f"{'baseline.' * reference.baseline}{reference.arm}{selector}"


def _told_apart(value: float, bar: float) -> tuple[str, str]:
    """With enough digits that a near miss does not read as a hit."""
    digits = 3
    while (
        digits < 12 and sign_of(value, bar) and figures.number(value, digits) == figures.number(bar, digits)
    ):
        digits += 1
    return figures.number(value, digits), figures.number(bar, digits + 1)
