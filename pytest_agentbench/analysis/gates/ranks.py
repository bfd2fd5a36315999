"""A gate's figures that come from the order of the cells: typical ones, and percentiles."""

from __future__ import annotations

import math

import numpy as np

from pytest_agentbench.analysis.columns import pairs_of
from pytest_agentbench.analysis.gates.cells import MOST_LACKING, GateCells
from pytest_agentbench.analysis.gates.tree import Arithmetic, Expression, Reference, is_paired
from pytest_agentbench.analysis.gates.values import Ends, GateValue, Unanswerable
from pytest_agentbench.analysis.metrics import TYPICAL
from pytest_agentbench.stats.confidence import Confidence
from pytest_agentbench.stats.intervals import Interval
from pytest_agentbench.stats.percentiles import percentile, share_bounds
from pytest_agentbench.stats.samples import Floats
from pytest_agentbench.stats.typical import exponential, log_ratios, typical_interval


def typical(cells: GateCells, expression: Expression, confidence: Confidence) -> Interval | None:
    """Returns one arm's typical figure, or the typical shift or ratio between two. None for any other expression."""
    match expression:
        case Reference() if cells.table.is_typical(expression.metric):
            return typical_interval(_typical_values(cells, expression)[0], confidence)
        case Arithmetic(sign, Reference() as left, Reference() as right):
            if not (is_paired(expression) and cells.table.is_typical(left.metric)):
                return None
            ours, theirs = _typical_values(cells, left, right)
            if sign == "-":
                return typical_interval(ours - theirs, confidence)
            found = typical_interval(log_ratios(ours, theirs), confidence)
            return (
                exponential(found) if np.isfinite(found.high) else found._replace(value=np.exp(found.value))
            )
    return None


def percentile_of(cells: GateCells, reference: Reference, share: float) -> GateValue:
    """Returns the figure that this share of the cells is under. A cell that lacks it may lie at either end."""
    columns = cells.columns(reference)
    values = cells.values_in(columns, reference)
    values = values.only(cells.due(columns, reference.metric) | ~np.isnan(values.seen))
    known, sizes = ~np.isnan(values.seen), np.bincount(values.tasks)[values.tasks]
    weights = 1 / sizes if cells.table_of(reference).uneven else np.ones(len(known))
    limits = cells.worst_case(reference.metric) or (-math.inf, math.inf)
    return GateValue(
        percentile(values.seen[known], weights[known], share),
        *(percentile(np.where(known, values.seen, limit), weights, share) for limit in limits),
    )


def ends_of_percentile(cells: GateCells, reference: Reference, confidence: Confidence) -> Ends:
    assert reference.percentile is not None
    tasks = cells.values(reference).tasks
    weights = 1 / np.bincount(tasks)[tasks] if cells.table_of(reference).uneven else np.ones(len(tasks))
    low, high = share_bounds(reference.percentile / 100, weights, confidence)
    if low < 0 or high > 1:
        raise Unanswerable(f"there are too few cells to bound p{reference.percentile}")
    return percentile_of(cells, reference, low), percentile_of(cells, reference, high)


def _typical_values(cells: GateCells, *references: Reference) -> Floats:
    """Returns a row for each side."""
    metric, sides = TYPICAL[references[0].metric], [cells.columns(each) for each in references]
    if len(sides) > 1:
        sides = list(pairs_of(sides[0], sides[1], uneven=cells.uneven))
    elif cells.uneven:
        sides = [sides[0].first_of_each_task()]
    values, due = np.array([side.values(metric) for side in sides]), cells.due(sides[0], metric)
    whole = ~np.isnan(values.sum(axis=0))
    if not whole.any() or (due & ~whole).sum() > MOST_LACKING * due.sum():
        raise Unanswerable(f"{metric} is unknown for over a tenth of the cells of {references[0].owner}")
    return values[:, whole]
