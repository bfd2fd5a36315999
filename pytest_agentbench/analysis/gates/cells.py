"""The cells that a gate's references stand for, and what their missing figures could have been."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pytest_agentbench.analysis.columns import Columns, Table
from pytest_agentbench.analysis.gates.tree import Reference
from pytest_agentbench.analysis.gates.values import Unanswerable
from pytest_agentbench.analysis.metrics import CHECK, METRICS, metric_named
from pytest_agentbench.errors import suggest
from pytest_agentbench.stats.intervals import SHARE, Limits
from pytest_agentbench.stats.samples import Flags, Floats, Ints
from pytest_agentbench.text import count

MOST_LACKING = 0.1
"""The share of cells that may lack a figure which has no worst case."""


class CellValues(NamedTuple):
    """For each cell or pair that should have a figure: what it has (or NaN), and what it could have."""

    tasks: Ints
    seen: Floats
    least: Floats
    most: Floats

    def only(self, chosen: Flags) -> CellValues:
        return CellValues(self.tasks[chosen], self.seen[chosen], self.least[chosen], self.most[chosen])


@dataclass(frozen=True)
class GateCells:
    table: Table
    earlier: Table | None = None
    supposed: Mapping[Reference, float] = field(default_factory=dict)
    """Figures that stand in for those that were seen."""

    @property
    def uneven(self) -> bool:
        return self.table.uneven or (self.earlier is not None and self.earlier.uneven)

    def table_of(self, reference: Reference) -> Table:
        return self.earlier if reference.baseline and self.earlier else self.table

    def columns(self, reference: Reference) -> Columns:
        if reference.baseline and self.earlier is None:
            raise Unanswerable("there is no baseline run of this suite")
        cells = self.table_of(reference).arms.get(str(reference.arm))
        if cells is not None and reference.selector:
            cells = cells.only(np.isin(cells.tasks, self.table.select(reference.selector)))
        if cells is None or not len(cells):
            shared = " on tasks that are the same in both runs" if self.earlier else ""
            raise Unanswerable(f"there are no cells for {reference.owner}{shared}")
        return cells

    def values(self, reference: Reference) -> CellValues:
        values = self.values_in(self.columns(reference), reference)
        return values.only(~np.isnan(values.least))

    def values_in(self, cells: Columns, reference: Reference) -> CellValues:
        """Returns one entry for each of these cells. That of a cell which does not count is NaN throughout."""
        metric, seen = reference.metric, cells.values(reference.metric)
        if reference in self.supposed:
            seen = np.where(np.isnan(seen), np.nan, self.supposed[reference])
        if np.isnan(seen).all():
            is_known = metric in METRICS or metric.startswith(CHECK) or not cells.done.any()
            hint = "" if is_known else f". {suggest(metric, cells.figures).rstrip('.')}"
            raise Unanswerable(f"no cell of {reference.owner} has a figure for {metric}{hint}")
        due = self.due(cells, metric)
        lacking = due & np.isnan(seen)
        if limits := self.worst_case(metric):
            return CellValues(cells.tasks, seen, *(np.where(lacking, limit, seen) for limit in limits))
        if metric == "score" and (missing := int((lacking & ~cells.done).sum())):
            raise Unanswerable(
                f"there is no result for {count(missing, 'cell')} of {reference.owner}, and a score with no"
                " declared range has no worst case"
            )
        if lacking.sum() > MOST_LACKING * due.sum():
            raise Unanswerable(
                f"{metric} is unknown for {lacking.sum():,} of the {count(int(due.sum()), 'cell')} of"
                f" {reference.owner}, which is over a tenth"
            )
        return CellValues(cells.tasks, seen, seen, seen)

    def due(self, cells: Columns, metric: str) -> Flags:
        """Returns which of these cells should have the figure."""
        if metric == "score":
            return self.table.has_score[cells.tasks]
        if metric.startswith(CHECK):
            return self.table.has_check(metric)[cells.tasks]
        if metric == "pass_rate":
            return self.table.checked[cells.tasks] & ~(cells.done & np.isnan(cells.values(metric)))
        return (
            self.table.checked[cells.tasks] if metric == "checks_passed" else np.ones(len(cells), dtype=bool)
        )

    def worst_case(self, metric: str) -> Limits | None:
        if metric == "score":
            return self.table.score_limits
        return SHARE if metric_named(metric).unit == "share" else None
