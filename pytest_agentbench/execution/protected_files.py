"""Before a check, puts back what an agent could use to pass without doing the work."""

from __future__ import annotations

import configparser
import os
import sys
import tomllib
from pathlib import Path

from pytest_agentbench.execution.workspace import Changes, Workspace
from pytest_agentbench.store import trees
from pytest_agentbench.suite.tasks import Task

_CONFIGURATION = {"conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"}
_SHARED_CONFIGURATION = {"pyproject.toml", "tox.ini", "setup.cfg"}
_START_UP = {"sitecustomize", "usercustomize"}
_LIBRARIES = sys.stdlib_module_names | {"pytest", "_pytest", "pluggy", "iniconfig", "py"}
_MODULE_ENDINGS = ("", ".py", ".pyc", ".so")


def _own_modules(task: Task) -> list[str]:
    """Top-level modules that the fixture or solution has, or that the task calls editable."""
    names = [
        name for tree in (task.fixture, task.solution) if isinstance(tree, Path) for name in os.listdir(tree)
    ]
    stems = {name.removesuffix(".py") for name in (*names, *task.editable)}
    return sorted(stem for stem in stems if stem.isidentifier())


class ProtectedFiles:
    def __init__(self, task: Task, workspace: Workspace, at_start: Path) -> None:
        """`at_start` is a tar of how these files differed from the fixture when the agent began, if they did."""
        self._task = task
        self._workspace = workspace
        self._at_start = at_start
        self.own_modules = _own_modules(task)

    def save_start(self, changes: Changes) -> None:
        written, removed = (
            [name for name in names if self._roots(name)] for names in (changes.written, changes.removed)
        )
        if written or removed:
            self._at_start.parent.mkdir(parents=True, exist_ok=True)
            trees.pack(self._workspace.path, written, self._at_start, removed)

    def restore(self, changes: Changes) -> list[str]:
        """Returns what was put back, apart from compiled files."""
        roots = sorted({root for name in (*changes.written, *changes.removed) for root in self._roots(name)})
        path, fixture = self._workspace.path, self._workspace.fixture
        shared = [
            root for root in roots if _base(root) in _SHARED_CONFIGURATION and not self._protected(root)
        ]
        theirs = {name: trees.read_file(path, name) for name in shared}
        for root in roots:
            trees.remove(trees.make_way(path, root))
            if fixture:
                trees.copy_entry(fixture / root, path, root)
        trees.make_folder(path)
        if roots and self._at_start.exists():
            chosen = set(roots)
            trees.unpack(self._at_start, path, lambda name: not chosen.isdisjoint(self._roots(name)))
        # These files hold more than pytest's settings, and the rest is the agent's to change.
        for name, content in theirs.items():
            if content is not None and _pytest_part(name, content) == _pytest_part(
                name, trees.read_file(path, name)
            ):
                trees.write_file(path, name, content)
                roots.remove(name)
        return [root for root in roots if _base(root) != "__pycache__"]

    def _protected(self, name: str) -> list[str]:
        return [
            root for root in self._task.protect if trees.is_under(name, root) or trees.is_under(root, name)
        ]

    def _roots(self, name: str) -> list[str]:
        """What must be put back if `name` has changed."""
        if any(trees.is_under(name, root) for root in self._task.editable):
            return []
        parts = name.split("/")
        for depth, part in enumerate(parts):
            stem = part.partition(".")[0]
            is_module = part.removeprefix(stem) in _MODULE_ENDINGS or part.endswith(".so")
            shadows = is_module and (
                stem in _START_UP or (depth == 0 and stem in _LIBRARIES and stem not in self.own_modules)
            )
            if (
                shadows
                and part == stem
                and depth == 0
                and not (self._workspace.path / part / "__init__.py").exists()
            ):
                shadows = stem in _START_UP  # A plain folder, such as `html/`, hides no library.
            configures = part in _CONFIGURATION or part in _SHARED_CONFIGURATION or part.endswith(".pth")
            if shadows or part == "__pycache__" or (configures and self._is_no_data(name, part)):
                return [*self._protected(name), "/".join(parts[: depth + 1])]
        return self._protected(name)

    def _is_no_data(self, name: str, part: str) -> bool:
        """PyTorch's weights end in .pth too. Python's own are text."""
        return not part.endswith(".pth") or b"\0" not in (
            trees.read_file(self._workspace.path, name, 64) or b""
        )


def _base(name: str) -> str:
    return name.rpartition("/")[2]


def _pytest_part(name: str, content: bytes | None) -> object:
    try:
        text = (content or b"").decode()
        if name.endswith(".toml"):
            return tomllib.loads(text).get("tool", {}).get("pytest")
        parser = configparser.ConfigParser(interpolation=None)
        parser.read_string(text)
        return {section: dict(parser[section]) for section in parser.sections() if "pytest" in section}
    except (ValueError, AttributeError, RecursionError, configparser.Error):
        return content
