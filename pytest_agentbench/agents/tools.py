"""`agent: tools`, a loop with shell and file tools that run in the jail."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pytest_agentbench.agents.cell import Cell
from pytest_agentbench.agents.client import declining_as_no_answer
from pytest_agentbench.agents.loop import ToolLoop, loop_defaults
from pytest_agentbench.agents.protocol import Agent, Install
from pytest_agentbench.agents.skills import describe_skills
from pytest_agentbench.agents.toolbox import ALIASES, NAMES
from pytest_agentbench.errors import CellFault, suggest
from pytest_agentbench.gateway.routes import Route
from pytest_agentbench.suite.tasks import Task

SYSTEM = (
    "Your tools start in the folder that you work in. Use your tools to do what the user asks, and check your work."
    " When you are done, reply with your answer and call no tool."
)


class ToolsAgent(Agent):
    keys = frozenset({"system", "tools", "max_context", "mcp"})
    needs_model = calls_tools = takes_history = True

    def install(self, routes: Mapping[str, Route], tasks: Sequence[Task], trials: int) -> Install:
        # A server's tools are known only once it runs.
        plain = [] if self.arm.mcp else [task for task in tasks if not task.mcp]
        lists = {f"task '{task.id}'": task.tools for task in plain}
        if self.arm.tools is not None:
            lists = {"it": self.arm.tools} if len(plain) == len(tasks) else {}
        for owner, names in lists.items():
            for name in names or ():
                if ALIASES.get(name, name) not in NAMES:
                    raise self.arm.place.error(
                        f"arm '{self.arm.name}' has no tool '{name}', which {owner} lists. {suggest(name, NAMES)}"
                    )
        return Install(
            parts={**loop_defaults(), "built-in system prompt": None if self.arm.system else SYSTEM}
        )

    def act(self, cell: Cell) -> str:
        if "loop" not in cell.state:
            for name in cell.own_tools or () if cell.mcp else ():
                if ALIASES.get(name, name) not in NAMES:
                    hint = suggest(name, [*NAMES, *cell.mcp.urls])
                    raise CellFault("setup", f"'tools' lists '{name}', which no MCP server has. {hint}")
            cell.state["loop"] = ToolLoop(cell, system=(cell.system or SYSTEM) + describe_skills(cell))
        loop: ToolLoop = cell.state["loop"]
        with declining_as_no_answer(cell.notes):
            return loop.run(cell.prompt)
        return ""
