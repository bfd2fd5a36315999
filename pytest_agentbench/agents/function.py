"""`function:` a plain function of the user's project, run in the jail."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from pytest_agentbench.agents.cell import Cell
from pytest_agentbench.agents.command import answer_of
from pytest_agentbench.agents.function_server import LACKS_HISTORY
from pytest_agentbench.agents.protocol import Agent, Install
from pytest_agentbench.errors import CellFault
from pytest_agentbench.gateway.routes import Route
from pytest_agentbench.jails.protocol import PROJECT
from pytest_agentbench.suite.tasks import Task


class FunctionAgent(Agent):
    keys = frozenset({"system", "mcp"})
    takes_history = True

    def install(self, routes: Mapping[str, Route], tasks: Sequence[Task], trials: int) -> Install:
        self._server = Path(__file__).with_name("function_server.py").read_text()
        return Install(content=self._server.encode())

    def act(self, cell: Cell) -> str:
        request = {"prompt": cell.prompt, "history": cell.history, "needs_history": bool(cell.task.history)}
        command = [cell.jail.python_of(PROJECT), "-c", self._server, PROJECT, cell.arm.function or ""]
        done = cell.run(command, stdin=json.dumps(request), last=cell.last_turn)
        if done.returncode and done.stderr.rstrip().endswith(LACKS_HISTORY):
            raise CellFault(
                "setup",
                f"arm '{self.arm.name}' cannot be given the task's 'history'. Give {self.arm.function} a"
                " parameter 'history', or deselect the task.",
            )
        return answer_of(cell, done)
