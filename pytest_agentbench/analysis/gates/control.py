"""Whether the control still does what it used to. One that fails like the arm cannot clear it of blame."""

from __future__ import annotations

from collections.abc import Sequence
from typing import get_args

import numpy as np

from pytest_agentbench.analysis import figures
from pytest_agentbench.analysis.gates.screening import WINDOW
from pytest_agentbench.analysis.tallies import Tallies
from pytest_agentbench.stats.confirming import failures_needed, is_steady
from pytest_agentbench.stats.stratified import Counts, gap
from pytest_agentbench.store.records import HISTORY_ROLES, Role, SuiteInfo
from pytest_agentbench.store.results import CellResult
from pytest_agentbench.text import listed

_FALLEN = 2.33
"""In standard errors: one unchanged control in a hundred is this far below its history."""
LEAST_WINDOW = 5
"""A run of the control alone buys trials until each task has so many results."""


class ControlCheck:
    """The control's cells of today against its history."""

    def __init__(self, suite: SuiteInfo, cells: Sequence[CellResult], *, replayed: bool = False) -> None:
        self._suite, self._replayed, self.control = suite, replayed, suite.arms[0].name
        self._tallies = Tallies(suite, cells)
        self._now = self._tallies.of(self.control, get_args(Role))
        totals = [suite.history.totals.get(task, (0, 0)) for task in self._tallies.tasks]
        self._before = Counts(*np.array(totals, float).reshape(-1, 2).T)

    def failures_lacking(self) -> dict[str, int]:
        """Returns, for each task that it used to pass and has only failed today, the failures that would show that."""
        counts = zip(self._tallies.tasks, *self._before, *self._now, strict=True)
        steady = [
            (task, int(passes), int(trials), int(today) * (not passed))
            for task, passes, trials, passed, today in counts
            if (0 < passes == trials if self._replayed else is_steady(int(passes), int(trials)))
            and not self._suite.history.window.get(task, "").startswith("0")
        ]
        return {
            task: 0 if self._replayed else max(failures_needed(passes, trials, len(steady)) - failures, 0)
            for task, passes, trials, failures in steady
            if failures
        }

    def complaint(self) -> str | None:
        """Returns why it can clear no arm: it has fallen, and something that the arms share may be the cause."""
        if not (changes := self._suite.history.shared_changes):
            return None
        lacking = self.failures_lacking()
        # Reruns were chosen for failing, so they would make any control look worse.
        unchosen = self._tallies.of(self.control, (*HISTORY_ROLES, "extra", "retest"))
        if tasks := [task for task, number in lacking.items() if not number]:
            fall = f"now fails what it used to pass ({listed(tasks)})"
        elif gap(unchosen, self._before).z < -_FALLEN:
            fall = "now does worse than it used to"
        elif lacking:
            fall = f"may now fail what it used to pass ({listed([*lacking])})"
        else:
            return None
        return f"{self.control} {fall}, so it clears no other arm. Both depend on this: {listed(changes)}."

    def decline(self) -> str | None:
        """Returns a warning if its latest results are below its best, as small slips that were merged make them."""
        own = self._tallies.of(self.control, HISTORY_ROLES)
        older = max(LEAST_WINDOW - int(own.trials.min(initial=LEAST_WINDOW)), 0)
        latest = own.plus(self._tallies.window(stop=older))
        windows = [
            self._tallies.window(start, start + LEAST_WINDOW) for start in range(older, WINDOW, LEAST_WINDOW)
        ]
        worst = min((gap(latest, window) for window in windows), key=lambda found: found.z)
        if worst.z < -_FALLEN:
            drop = figures.gap("pass_rate", worst.value)
            return f"{self.control}'s latest results are {drop} below its best. Slips add up, and providers drift."
        return None
