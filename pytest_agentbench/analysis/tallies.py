"""A suite's passes and failures, counted by task for the tests that take tasks as strata."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from pytest_agentbench.stats.stratified import Counts
from pytest_agentbench.store.records import Status, SuiteInfo
from pytest_agentbench.store.results import CellResult


class Tallies:
    def __init__(
        self, suite: SuiteInfo, cells: Iterable[CellResult], tasks: Sequence[str] | None = None
    ) -> None:
        """`tasks` are by default all that have checks."""
        self._suite = suite
        self.tasks = [name for name, task in suite.tasks.items() if task.checked] if tasks is None else tasks
        places = {task: place for place, task in enumerate(self.tasks)}
        self._found: dict[tuple[str, str, Status | None], list[int]] = defaultdict(list)
        for cell in cells:
            if (place := places.get(cell.key.task)) is not None:
                status = cell.outcome.status
                self._found[cell.key.arm, cell.role, status if status.final else None].append(place)

    def of(self, arm: str, roles: Collection[str], missing_pass: bool | None = None) -> Counts:
        """Cells with no result are left out, unless `missing_pass` says how to count them."""
        passed, failed, missing = (
            np.bincount(
                [place for role in roles for place in self._found.get((arm, role, status), ())],
                minlength=len(self.tasks),
            ).astype(float)
            for status in (Status.PASSED, Status.FAILED, None)
        )
        missing *= missing_pass is not None
        return Counts(passed + missing * bool(missing_pass), passed + failed + missing)

    def window(self, start: int = 0, stop: int | None = None) -> Counts:
        """Returns the results of the control's earlier versions, from the `start`-th newest of each task on."""
        marks = [self._suite.history.window.get(task, "")[start:stop] for task in self.tasks]
        return Counts(
            np.array([each.count("1") for each in marks], float), np.array([*map(len, marks)], float)
        )
