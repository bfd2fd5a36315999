"""Works out the value or the interval of one side of a gate."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pytest_agentbench.analysis.confirmation import BROKEN_TASKS, Confirmation, how_to_make_history
from pytest_agentbench.analysis.gates import means, ranks
from pytest_agentbench.analysis.gates.cells import GateCells
from pytest_agentbench.analysis.gates.tree import (
    Arithmetic,
    End,
    Expression,
    Number,
    Reference,
    estimates,
    is_paired,
)
from pytest_agentbench.analysis.gates.values import (
    Ends,
    GateValue,
    Unanswerable,
    combine,
    combine_intervals,
    exact_ends,
    no_spread,
)
from pytest_agentbench.stats.confidence import Confidence


@dataclass(frozen=True)
class Expressions:
    """Every reference in what it is given names an arm."""

    cells: GateCells
    confidence: Confidence
    confirmed: Mapping[str, Confirmation]

    def value(self, expression: Expression) -> GateValue:
        match expression:
            case Number(value):
                return GateValue.exactly(value)
            case Reference() if self.is_broken_tasks(expression):
                broken, undecided = map(len, self.broken_tasks(expression))
                return GateValue(broken, broken, broken + undecided)
            case Reference(percentile=int() as percentile):
                return ranks.percentile_of(self.cells, expression, percentile / 100)
            case Reference() | Arithmetic() if typical := ranks.typical(
                self.cells, expression, self.confidence
            ):
                return GateValue.exactly(float(typical.value))
            case Reference():
                tasks, *values = self.cells.values(expression)
                return GateValue(*(self.cells.table_of(expression).mean(tasks, each) for each in values))
            case Arithmetic(sign, Reference() as left, Reference() as right) if is_paired(expression):
                whole = combine(sign, self.value(left), self.value(right))
                return whole.moved_to(means.paired_value(self.cells, sign, left, right))
            case Arithmetic(sign, left, right):
                return combine(sign, self.value(left), self.value(right))
            case End(side, inner):
                end = self.interval(inner)[side == "high"]
                if not math.isfinite(end.value):
                    raise Unanswerable("it divides by a figure that may be 0")
                return end

    def interval(self, expression: Expression) -> Ends:
        """A difference or ratio of two arms is paired. Other arithmetic joins separate intervals."""
        return self._interval(expression, self.confidence.shared_by(len(list(estimates(expression)))))

    def _interval(self, expression: Expression, confidence: Confidence) -> Ends:
        match expression:
            case Number(value):
                return no_spread(value)
            case Reference() if self.is_broken_tasks(expression):
                raise Unanswerable(f"{BROKEN_TASKS} is a count, and has no interval")
            case Reference(percentile=int()):
                return ranks.ends_of_percentile(self.cells, expression, confidence)
            case Arithmetic(sign, Reference() as left, Reference() as right) if (
                is_paired(expression)
                and left.baseline == right.baseline
                and self.cells.table.are_same(left.arm, right.arm)
            ):
                return no_spread(float(sign == "/"))
            case Reference() | Arithmetic() if typical := ranks.typical(self.cells, expression, confidence):
                if not np.isfinite(typical.high):
                    raise Unanswerable("there are too few cells to bound a typical figure")
                return exact_ends(typical)
            case Reference():
                return means.ends_of_mean(self.cells, expression, confidence)
            case Arithmetic(sign, Reference() as left, Reference() as right) if is_paired(expression):
                ends = means.ends_by_tasks if self.cells.uneven else means.ends_by_pairs
                return ends(self.cells, sign, left, right, confidence)
            case Arithmetic(sign, left, right):
                return combine_intervals(
                    sign, self._interval(left, confidence), self._interval(right, confidence)
                )
            case End(_, inner):
                return self._interval(inner, confidence)

    def is_broken_tasks(self, reference: Reference) -> bool:
        """An arm's own metric keeps the name."""
        return reference.metric == BROKEN_TASKS and not self.cells.table.records(BROKEN_TASKS)

    def broken_tasks(self, reference: Reference) -> tuple[list[str], list[str]]:
        """Returns the tasks that the arm broke, and those that cells with no result could still show to be broken."""
        found, table = (
            None if reference.baseline else self.confirmed.get(str(reference.arm)),
            self.cells.table,
        )
        if found is None:
            raise Unanswerable(f"only a run with --confirm, of the arm and a control, has {BROKEN_TASKS}")
        if reference.arm == found.control:
            raise Unanswerable(
                f"the control has no {BROKEN_TASKS}, and {found.control} is the control, since it comes first."
                " Put the arm to compare it with first in --arms"
            )
        if not found.has_history:
            raise Unanswerable(how_to_make_history(found.control))
        chosen = table.select(reference.selector) if reference.selector else range(len(table.tasks))
        names = {table.tasks[index].id for index in chosen}
        return [each.task for each in found.broken if each.task in names], [
            task for task in found.open if task in names
        ]
