"""A task's `steps`: each is set up, given to the agent as a new conversation, and checked, in one container."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path

from pytest_agentbench.agents.notes import Notes
from pytest_agentbench.checks.harbor import clear_tests
from pytest_agentbench.errors import CellFault
from pytest_agentbench.execution.check_runner import CheckRunner
from pytest_agentbench.execution.task_setup import run_setup
from pytest_agentbench.execution.users import Turn
from pytest_agentbench.jails.docker import Docker
from pytest_agentbench.jails.protocol import Jail
from pytest_agentbench.suite.tasks import Step, Task


class Steps:
    """A `User`. `begin` hands the agent a step's task."""

    def __init__(
        self, task: Task, jail: Jail, notes: Notes, checks: CheckRunner, begin: Callable[[Task], None]
    ) -> None:
        assert isinstance(jail, Docker)
        self._task, self._jail, self._notes, self._checks, self._begin = task, jail, notes, checks, begin
        self._all_passed = True
        self.max_turns = len(task.steps)

    def next(self, turns: Sequence[Turn]) -> str | None:
        if turns and not self._may_go_on(self._task.steps[len(turns) - 1], turns[-1].answer):
            return None
        if len(turns) == self.max_turns:
            return None
        task = self._task.at(self._task.steps[len(turns)])
        try:
            if turns:
                clear_tests(self._jail)
            if isinstance(task.fixture, Path):
                self._jail.lay(task.fixture)
            run_setup(task, self._jail, self._notes)
        except CellFault as fault:
            if self._all_passed or fault.reason != "setup":
                raise
            return None  # It may need what the agent failed to make.
        self._begin(task)
        return task.prompt

    def _may_go_on(self, step: Step, answer: str) -> bool:
        for result in self._checks.run_step(step, answer):
            if result.reason not in (None, "check_failed"):
                raise CellFault(str(result.reason), f"step '{step.name}': {result.detail}")
            self._all_passed &= result.passed
        rewards = self._checks.rewards[-1] if self._checks.rewards else {}
        return all(rewards.get(name, -math.inf) >= least for name, least in step.min_reward.items())
