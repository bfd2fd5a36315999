"""Reasons to start no more cells."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from pytest_agentbench.run.messages import SuitePlan
from pytest_agentbench.store.records import CellKey, Outcome, Status
from pytest_agentbench.text import gist

_IN_A_ROW = 3


class CircuitBreaker:
    """Stops a run whose cells reach no model, several in a row under all arms or one, or that has too many errors.

    One task that a provider refuses is no reason to stop the others, and nor is a cell that was refused before.
    """

    def __init__(self, suites: Mapping[str, SuitePlan], planned: Iterable[CellKey]) -> None:
        self._suites = suites
        self._planned = Counter(key.suite for key in planned)
        self._errors: Counter[str] = Counter()
        self._unreached: dict[tuple[str, str] | None, list[str]] = {}

    def note(self, key: CellKey, outcome: Outcome, reached_model: bool | None) -> str | None:
        """`reached_model` is None for a cell that is not to be counted. Returns why the run must stop."""
        if reached_model is not None and outcome.status is not Status.NOT_RUN:
            missed = not reached_model and outcome.status in (Status.FAILED, Status.ERROR)
            schedule = self._suites[key.suite].info.schedule
            # Such a crash costs nothing to repeat, and repeats are what turn the gate red.
            missed &= not (schedule and schedule.confirm and outcome.reason == "agent_error")
            several = min(2, len(self._suites[key.suite].info.tasks))
            for streak in (None, (key.suite, key.arm)):
                tasks = self._unreached[streak] = (
                    [*self._unreached.get(streak, ()), key.task] if missed else []
                )
                if len(tasks) >= _IN_A_ROW and len(set(tasks)) >= several:
                    last = gist(outcome.detail)
                    return f"{len(tasks)} cells in a row reached no model. The last was {key}: {last}"
        limit = self._suites[key.suite].max_errors
        if outcome.status is Status.ERROR and limit:
            self._errors[key.suite] += 1
            if self._errors[key.suite] > max(limit.cells, limit.share * self._planned[key.suite]):
                return f"suite '{key.suite}' had {self._errors[key.suite]} errors, more than its max_errors"
        return None
