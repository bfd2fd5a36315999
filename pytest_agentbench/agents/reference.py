"""The agents that test a task rather than a model: with its solution, with nothing, and by deleting."""

from __future__ import annotations

import filecmp
import sys
from collections.abc import Mapping
from pathlib import Path

from pytest_agentbench.agents.cell import Cell
from pytest_agentbench.agents.protocol import Agent
from pytest_agentbench.errors import CellFault
from pytest_agentbench.jails.docker import Docker
from pytest_agentbench.jails.protocol import WORKSPACE
from pytest_agentbench.store import trees
from pytest_agentbench.suite.tasks import Task

OTHER_COPY = "other_copy"
"""A label: where the jail has a second copy of a package that the solution changes."""
_FIND_COPIES = """
import importlib.util, os, sys
for found in filter(None, map(importlib.util.find_spec, sys.argv[1:])):
    if found.origin and ("-packages/" in found.origin or not found.origin.startswith(os.getcwd())):
        print(found.origin.rpartition("/__init__.")[0] or found.origin)
"""


class Idle(Agent):
    is_offline = takes_history = True
    runs_programs = False

    def act(self, cell: Cell) -> str:
        return ""


class Deleter(Agent):
    """Deletes each file that the solution changes, with the Python package around it."""

    sees_solution = is_offline = True

    def act(self, cell: Cell) -> str:
        solution, root = cell.task.solution, cell.workspace
        doomed: set[Path] = set()
        for name, _ in trees.walk(solution) if isinstance(solution, Path) and cell.trial == 1 else ():
            path = root / name
            if trees.read_file(root, name, 1) is not None and not filecmp.cmp(
                path, f"{solution}/{name}", False
            ):
                while path.parent != root and (path.parent / "__init__.py").is_file():
                    path = path.parent
                doomed.update([path] * ("test" not in path.name))
        if not doomed and cell.turn == 1:
            raise CellFault("stopped", "there is nothing to delete, or one trial has tried it")
        modules = {path.stem for path in doomed if path.is_dir() or path.suffix == ".py"}
        if names := [name for name in modules - sys.stdlib_module_names if name.isidentifier()]:
            copies = cell.run([cell.jail.python_of(WORKSPACE), "-I", "-c", _FIND_COPIES, *names]).stdout
            for copy in copies.splitlines()[:1]:
                cell.label(OTHER_COPY, copy)
        for path in doomed:
            trees.remove(path)
        return ""


class Oracle(Agent):
    sees_solution = is_offline = takes_history = True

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
