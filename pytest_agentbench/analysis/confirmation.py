"""Which tasks an arm broke. History picks the suspects, and only fresh runs of both arms decide."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from pytest_agentbench.stats.confirming import LEAST_HISTORY, TOLERATED, is_steady, runs_needed
from pytest_agentbench.store.records import Status, SuiteInfo
from pytest_agentbench.store.results import CellResult

BROKEN_TASKS = "broken_tasks"
State = Literal["passed", "broken", "control_fails", "flaky", "newly_passing", "failing", "unjudged", "open"]


@dataclass(frozen=True)
class BrokenTask:
    task: str
    failures: int
    """Of the arm, which never passed."""
    control_passes: int
    control_runs: int
    before: str
    after: str
    """A cell of the control that passed and one of the arm that failed, as `agentbench show` takes them."""
    reason: str


@dataclass(frozen=True)
class Confirmation:
    """What `--confirm` found for one arm. Each list is of tasks."""

    control: str
    judged: int
    """The tasks that the control passed steadily, and so could be shown broken."""
    broken: tuple[BrokenTask, ...] = ()
    control_fails: tuple[str, ...] = ()
    """They passed before, and now fail under the control too."""
    flaky: tuple[str, ...] = ()
    newly_passing: tuple[str, ...] = ()
    unjudged: tuple[str, ...] = ()
    """They have too little history."""
    open: tuple[str, ...] = ()
    """They lack a result that could show them broken."""
    has_history: bool = True


class Suspects:
    """The state of each task under each arm, from the cells so far. The scheduler and the report both ask it."""

    def __init__(self, suite: SuiteInfo, cells: Iterable[CellResult]) -> None:
        assert suite.schedule is not None
        self._suite, self._earlier = suite, suite.history.totals
        self.control, *others = (arm.name for arm in suite.arms)
        self._first: dict[tuple[str, str], list[CellResult]] = defaultdict(list)
        self._reruns: dict[tuple[str, str], list[CellResult]] = defaultdict(list)
        self._planned: set[tuple[str, str]] = set()
        for cell in cells:
            pair = cell.key.task, cell.key.arm
            self._planned.add(pair)
            if cell.outcome.status in (Status.PASSED, Status.FAILED) and cell.role not in ("extra", "retest"):
                (self._reruns if cell.role == "confirm" else self._first)[pair].append(cell)
        self._tasks = [name for name, task in suite.tasks.items() if task.checked]
        self.failing = [
            (task, arm)
            for task in self._tasks
            for arm in others
            if self._first[task, arm] and not _passes(self._first[task, arm]) and self._is_steady(task)
        ]
        suspects = sum(not _passes(self._reruns[pair][: self.screening(*pair)]) for pair in self.failing)
        self.runs = runs_needed(suspects)

    def screening(self, task: str, arm: str) -> int:
        """The reruns that only make it a suspect, which takes two failures. They are no evidence."""
        return int(len(self._first[task, arm]) < 2)

    def reruns(self, task: str, arm: str) -> tuple[int, int]:
        """Passes and failures."""
        passes = _passes(self._reruns[task, arm])
        return passes, len(self._reruns[task, arm]) - passes

    def never_passes(self, task: str, arm: str) -> bool:
        passes, failures = self.reruns(task, arm)
        return not passes and failures >= self.screening(task, arm) + self.runs

    def passes_lacking(self, task: str) -> int | None:
        """How many more the control needs. None if it has failed too often."""
        runs = self._reruns[task, self.control][: self.runs]
        passes = _passes(runs)
        return None if len(runs) - passes > TOLERATED else max(self.runs - TOLERATED - passes, 0)

    def confirmation(self, arm: str) -> Confirmation:
        tasks: dict[State, list[str]] = defaultdict(list)
        for task in self._tasks:
            if (task, arm) in self._planned:
                tasks[self._state(task, arm)].append(task)
        planned = [task for named in tasks.values() for task in named]
        return Confirmation(
            self.control,
            sum(map(self._is_steady, planned)),
            tuple(self._broken(task, arm) for task in tasks["broken"]),
            control_fails=tuple(tasks["control_fails"]),
            flaky=tuple(tasks["flaky"]),
            newly_passing=tuple(tasks["newly_passing"]),
            unjudged=tuple(tasks["unjudged"]),
            open=tuple(tasks["open"]),
            has_history=self._suite.history.exists or len(tasks["unjudged"]) < len(planned),
        )

    def _histories(self, task: str) -> list[tuple[int, int]]:
        own = self._first[task, self.control]
        return [(_passes(own), len(own)), self._earlier.get(task, (0, 0))]

    def _is_steady(self, task: str) -> bool:
        return any(is_steady(*history) for history in self._histories(task))

    def _state(self, task: str, arm: str) -> State:
        histories, cells = self._histories(task), self._first[task, arm] + self._reruns[task, arm]
        passes = _passes(cells)
        if max(trials for _, trials in histories) < LEAST_HISTORY:
            return "unjudged"
        if 0 < passes < len(cells):
            return "flaky"
        if not self._is_steady(task):
            return (
                "flaky"
                if any(before for before, _ in histories)
                else "newly_passing"
                if passes
                else "failing"
            )
        if passes:
            return "passed"
        if not self.never_passes(task, arm):
            return "open"
        lacking = self.passes_lacking(task)
        return "control_fails" if lacking is None else "open" if lacking else "broken"

    def _broken(self, task: str, arm: str) -> BrokenTask:
        ours, theirs = self._first[task, arm] + self._reruns[task, arm], self._reruns[task, self.control]
        before = next(cell for cell in theirs if cell.outcome.status is Status.PASSED)
        reason = ours[0].outcome.reason or ""
        return BrokenTask(
            task, len(ours), _passes(theirs), len(theirs), str(before.key), str(ours[0].key), reason
        )


def confirmations(suite: SuiteInfo, cells: Iterable[CellResult]) -> Mapping[str, Confirmation]:
    """By arm. The control, and an arm that is the same, have broken nothing."""
    if not (suite.schedule and suite.schedule.confirm and len(suite.arms) > 1):
        return {}
    suspects = Suspects(suite, (cell for cell in cells if cell.key.suite == suite.name))
    originals = {arm.name: suite.schedule.same_as.get(arm.name, arm.name) for arm in suite.arms}
    return {
        name: Confirmation(suspects.control, 0) if arm == suspects.control else suspects.confirmation(arm)
        for name, arm in originals.items()
    }


def how_to_make_history(control: str) -> str:
    return (
        f"no task has the {LEAST_HISTORY} earlier trials of {control} that it takes to judge it. Make some with"
        f" --arms={control} --trials=10 --run-dir=history/first, and then pass --reuse=history"
    )


def _passes(cells: Iterable[CellResult]) -> int:
    return sum(cell.outcome.status is Status.PASSED for cell in cells)
