"""What a policy is given, and what it answers."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from pytest_agentbench.analysis.gates.suite_gates import SuiteGates
from pytest_agentbench.store.records import COUNTED_ROLES, CellKey, Role, RunInfo, Schedule, SuiteInfo
from pytest_agentbench.store.results import CellResult, Results

Pair = tuple[str, str]
"""A task and an arm."""
_REFUSED = (400, 404, 413, 422)


class Proposal(NamedTuple):
    """What a policy wants done next."""

    cells: Mapping[Pair, int] = {}
    """How many more cells to run."""
    role: Role = "trial"
    schedule: Mapping[str, Any] = {}
    """Fields of the suite's `Schedule` to change. They are all that a policy remembers."""
    set_aside: Collection[CellKey] = ()
    """Cells that are to count in no figure from now on."""
    settled_after: int | None = None


@dataclass(frozen=True)
class Progress:
    """A suite at a moment when none of its cells is running."""

    run: RunInfo
    suite: SuiteInfo
    cells: Sequence[CellResult]
    baseline: Results | None = None
    money_left: int | None = None
    later: Collection[CellKey] = field(default=())
    """Cells that pytest collected, and that no step has asked for yet."""

    @property
    def schedule(self) -> Schedule:
        assert self.suite.schedule is not None
        return self.suite.schedule

    @property
    def control(self) -> str:
        return self.suite.arms[0].name

    @cached_property
    def results(self) -> Results:
        return Results(self.run, {self.suite.name: self.suite}, self.cells)

    @cached_property
    def gates(self) -> SuiteGates:
        return SuiteGates(self.results, self.suite, self.baseline)

    @cached_property
    def pairs(self) -> list[Pair]:
        """Those that may be given cells."""
        arms = [arm.name for arm in self.suite.arms if arm.name not in self.schedule.same_as]
        deselected = set(self.schedule.deselected)
        return [(task, arm) for task in self.suite.tasks for arm in arms if (task, arm) not in deselected]

    @cached_property
    def stuck(self) -> set[Pair]:
        """The pairs that have only errors of a kind that another try would not mend."""
        with_errors = {
            cell.key[1:3]
            for cell in self.cells
            if cell.outcome.reason in ("setup", "check_error")
            or (
                cell.outcome.reason == "provider"
                and any(each.trace.status in _REFUSED for each in cell.requests)
            )
        }
        return with_errors - {cell.key[1:3] for cell in self.cells if cell.outcome.status.final}

    @cached_property
    def costs(self) -> Mapping[str, float]:
        """By task, the mean cost of a cell with its judge and its user, in nano-dollars."""
        seen: dict[str, list[int]] = defaultdict(list)
        for cell in self.cells:
            spent = sum(each.spent for each in (*cell.requests, *cell.side_requests))
            seen[cell.key.task].append(cell.stated_cost or spent)
        return defaultdict(float, {task: sum(costs) / len(costs) for task, costs in seen.items()})

    def count(self, roles: Collection[str] = COUNTED_ROLES) -> Counter[Pair]:
        """Returns how many cells with these roles each pair has, whatever became of them."""
        return Counter(cell.key[1:3] for cell in self.cells if cell.role in roles)

    def up_to(self, levels: Mapping[Pair, int]) -> dict[Pair, int]:
        """Returns the cells that these pairs lack to have so many in their figures."""
        have = self.count()
        return {pair: level - have[pair] for pair, level in levels.items() if level > have[pair]}


class Policy(Protocol):
    def __call__(self, progress: Progress, /) -> Proposal | None:
        """Returns the next step, or None if this policy wants nothing now.

        It does no I/O and keeps no state, so the same results give the same cells, in any process and after a resume.
        """
