"""Tells a check that could not find its own program, such as a misspelt `pyhton`, from one that the agent failed."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from pytest_agentbench.errors import CellFault, suggest
from pytest_agentbench.jails.protocol import Jail
from pytest_agentbench.store import trees
from pytest_agentbench.suite.tasks import Task

_NOT_FOUND = re.compile(
    r"(?:^|: )(?P<program>[^\s:]+): (?:command )?not found$"
    r"|(?:^|: )(?P<file>[^\s:]+): No such file or directory$"
    r"|: No module named (?P<module>\w+)$"
    r"|(?:can't open file|cannot open|Cannot find module) '?(?P<script>[^\s':]+)",
    re.MULTILINE,
)
_USUAL = ("python", "python3", "pytest", "node")
_IS_THERE = 'command -v "$1" || test -e "$1"'
_RUNS_MODULE = re.compile(r"(?P<python>(?:/\S+/)?python[\d.]*) -m (?P<module>\w+)(?!\S)")
_HAS_MODULE = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"


def require_programs(task: Task, command: str, stderr: str, fresh_jail: Callable[[], Jail]) -> None:
    """Raises `check_error` if a failed check names a program that is not there, and that no agent was to make."""
    for found in list(_NOT_FOUND.finditer(stderr))[:5]:
        path = found[found.lastgroup or 0]
        name, files = os.path.basename(path), dict(_files(task))
        names, is_there = [name], ["sh", "-c", _IS_THERE, "sh", path]
        if found["module"]:
            if not ((runs := _RUNS_MODULE.match(command)) and runs["module"] == name):
                continue
            names, is_there = [name, f"{name}.py"], [runs["python"], "-c", _HAS_MODULE, name]
        word = re.compile(rf"(?<![\w.-])(?:{'|'.join(map(re.escape, names))})(?![\w-]|\.\w)")
        scripts = (
            file.read_text(errors="replace") for file in files.values() if file and file.suffix == ".sh"
        )
        if not (name and any(map(word.search, (command, *scripts)))):
            continue  # The agent's own code asked for it, or only says so.
        is_program = "/" not in path and (
            found["program"] or found["module"] or command.split()[:1] == [path]
        )
        is_agents = (
            files.keys() & names
            or any(map(word.search, task.prompts))
            or not (is_program or _is_slip(name, files))
        )
        if is_agents and not path.startswith("/validation/"):
            continue
        with fresh_jail() as jail:
            if jail.run(is_there, timeout=60, last=True).returncode:
                hint = suggest(name, [*files, *_USUAL])
                fix = hint if hint.startswith("Did") else "Correct the check, or install it."
                raise CellFault("check_error", f"the check needs '{path}', which is not there. {fix}")


def _is_slip(name: str, files: Collection[str]) -> bool:
    """Whether a file's name is nearly that of one of the task's own. Any other may be for the agent to build."""
    near = difflib.get_close_matches(name, files, cutoff=0.85)
    return any(
        os.path.splitext(each)[1] == os.path.splitext(name)[1] != "" and sorted(each) == sorted(name)
        for each in near
    )


def _files(task: Task) -> Iterator[tuple[str, Path | None]]:
    """Yields the name of each of the task's files, with its path if it is one of the hidden ones."""
    for tree in (task.fixture, task.solution, task.validation):
        for name, _ in trees.walk(tree) if isinstance(tree, Path) else ():
            is_hidden = tree is task.validation and (tree / name).is_file()  # type: ignore[operator]
            yield os.path.basename(name), Path(str(tree), name) if is_hidden else None
