"""The two agents that test a task rather than a model: one has the solution, and one does nothing."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from pytest_agentbench.agents.cell import Cell
from pytest_agentbench.agents.protocol import Agent
from pytest_agentbench.errors import CellFault
from pytest_agentbench.jails.docker import Docker
from pytest_agentbench.store import trees
from pytest_agentbench.suite.tasks import Task


class Idle(Agent):
    is_offline = True

    def act(self, cell: Cell) -> str:
        return ""


class Oracle(Agent):
    sees_solution = is_offline = True

    def mounts(self, task: Task) -> Mapping[str, Path]:
        return (
            {"/solution": task.solution} if task.solution_command and isinstance(task.solution, Path) else {}
        )

    def act(self, cell: Cell) -> str:
        task = cell.task
        if task.solution_command and cell.turn == 1:
            jail = cell.jail
            # Each step has a solution of its own, which no mount could show.
            if (
                isinstance(jail, Docker)
                and isinstance(task.solution, Path)
                and "/solution" not in jail.spec.mounts
            ):
                jail.run_as("0", "mkdir -p /solution", timeout=60)
                jail.put(task.solution, "/solution")
            done = cell.run(task.solution_command)
            cell.notes.say("tool", done.output, "solution")
            if done.returncode:
                raise CellFault(
                    "agent_error", f"the solution exited with {done.returncode}\n{done.output}".strip()
                )
            cell.state["printed"] = done.stdout
        elif isinstance(task.solution, Path) and cell.turn == 1:
            trees.lay(task.solution, cell.workspace)
        elif task.checks and task.solution_answer is None and cell.turn == 1:
            raise CellFault(
                "setup", "the task has no solution. Add solution/, solution_answer or solution_command."
            )
        return cell.state.get("printed", "") if task.solution_answer is None else task.solution_answer
