"""`replay:` recorded answers. A task's n-th line is trial n."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from pytest_agentbench.agents.cell import Cell
from pytest_agentbench.agents.protocol import Agent, Install
from pytest_agentbench.errors import UserError
from pytest_agentbench.gateway.routes import Route
from pytest_agentbench.suite.recordings import read_recording
from pytest_agentbench.suite.tasks import Task
from pytest_agentbench.text import count


class ReplayAgent(Agent):
    is_offline = takes_history = True
    runs_programs = False

    def install(self, routes: Mapping[str, Route], tasks: Sequence[Task], trials: int) -> Install:
        file = Path(self.arm.replay or "")
        self._answers = read_recording(file)
        for task in tasks:
            if task.id not in self._answers and f"{task.id}.0" in self._answers:  # As pandas writes numbers.
                self._answers[task.id] = self._answers[f"{task.id}.0"]
            if (lines := len(self._answers.get(task.id, ()))) < trials:
                fix = f"pass --trials={lines}" if lines else "deselect the task"
                raise UserError(
                    f"task '{task.id}' has {count(lines, 'recorded answer')} for {count(trials, 'trial')}, and none"
                    f" is used twice. Record more, or {fix}.",
                    file,
                )
        return Install(content=json.dumps(self._answers, sort_keys=True).encode())

    def act(self, cell: Cell) -> str:
        return self._answers[cell.task.id][cell.trial - 1]
