"""Puts a check's question to the task's solution, or to its untouched fixture, once for all cells of a run."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from pytest_agentbench.agents.notes import Notes
from pytest_agentbench.checks.protocol import Submission
from pytest_agentbench.checks.run import RunCheck
from pytest_agentbench.errors import CellFault
from pytest_agentbench.execution.task_setup import set_up
from pytest_agentbench.execution.workplace import Workplace
from pytest_agentbench.execution.workspace import Workspace
from pytest_agentbench.store import trees
from pytest_agentbench.store.file_lock import locked
from pytest_agentbench.store.hashing import digest
from pytest_agentbench.store.records import Status, status_of
from pytest_agentbench.suite.tasks import CheckSpec


def ask_reference(
    workplace: Workplace,
    submission_of: Callable[[Path, str], Submission],
    check: CheckSpec,
    state: str,
    ask: Callable[[Submission], str],
) -> str | None:
    """Returns None if the task has no solution, or one that does not come to its end."""
    task = workplace.task
    if not task.has_solution or task.jail.workdir or task.patch:
        return None
    answer_file = workplace.task_folder() / digest([check.model_dump(), state])[:24]
    with locked(answer_file.with_suffix(".lock")):
        if not answer_file.exists():
            folder, answer = answer_file.with_suffix(".workspace"), ""
            trees.remove(folder)
            try:
                work = submission_of(folder, _lay_out(workplace, folder, is_solved=state == "solution"))
                for earlier in task.checks[: task.checks.index(check)]:
                    if isinstance(earlier, RunCheck):  # It may build what this check uses.
                        earlier.grade(work)
                answer = ask(work)
            except CellFault as fault:
                if status_of(fault.reason) is not Status.FAILED:
                    raise
            finally:
                trees.remove(folder)
            answer_file.with_suffix(".draft").write_text(answer)
            answer_file.with_suffix(".draft").replace(answer_file)
        return answer_file.read_text() or None


def _lay_out(workplace: Workplace, folder: Path, *, is_solved: bool) -> str:
    """Does what `oracle` or `idle` would, and returns the answer."""
    task, printed = workplace.task, ""
    Workspace(folder, workplace.workspace.fixture, task).fill()
    solution = task.solution if is_solved and isinstance(task.solution, Path) else None
    command = task.solution_command if is_solved else None
    if task.setup or command:
        with workplace.new_jail(
            {"/solution": solution} if solution else {}, {}, {}, workspace=folder
        ) as jail:
            set_up(task, jail, Notes())
            printed = jail.run(command, timeout=task.timeout).stdout if command else ""
    if solution and not command:
        trees.lay(solution, folder)
    return task.solution_answer if is_solved and task.solution_answer is not None else printed
