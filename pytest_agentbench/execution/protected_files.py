"""Before a check, puts back what an agent could use to pass without doing the work."""

from __future__ import annotations

import configparser
import json
import os
import re
import sys
import tarfile
import tomllib
from functools import cached_property
from pathlib import Path

from pytest_agentbench.checks.tests import TestsCheck
from pytest_agentbench.execution.diff import DEPENDENCY_FOLDERS
from pytest_agentbench.execution.evidence import Evidence
from pytest_agentbench.execution.task_files import TaskFiles
from pytest_agentbench.execution.workspace import Changes, Workspace
from pytest_agentbench.store import trees
from pytest_agentbench.store.evidence import PROTECTED
from pytest_agentbench.suite.tasks import Task

_CONFIGURATION = {"conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"}
_SHARED_CONFIGURATION = {"pyproject.toml", "tox.ini", "setup.cfg"}
_OF_NODE = re.compile(r"package\.json|\.npmrc|\.mocharc\.\w+|(jest|vitest|ava|playwright)\.config\.\w+")
_LAYOUT = re.compile(rb"[\s'\",;()]")
_START_UP = {"sitecustomize", "usercustomize"}
_LIBRARIES = sys.stdlib_module_names | {"pytest", "_pytest", "pluggy", "iniconfig", "py"}
_MODULE_ENDINGS = ("", ".py", ".pyc", ".so")


class ProtectedFiles:
    def __init__(self, task: Task, workspace: Workspace, evidence: Evidence, at_start: Path) -> None:
        """`at_start` is a tar of how these files differed from the fixture when the agent began, if they did."""
        self._task = task
        self._workspace = workspace
        self._evidence = evidence
        self._at_start = at_start
        self._files = TaskFiles.of(task)
        self._runs_any_tests = any(isinstance(check, TestsCheck) for check in task.checks)
        self.rewritten: set[str] = set()
        """The files of tests that were put back after the agent had taken lines out of them."""

    def save_start(self, changes: Changes) -> None:
        written, removed = (
            [name for name in names if self._roots(name) or _dependency_folder(name)]
            for names in (changes.written, changes.removed)
        )
        if written or removed:
            trees.pack(self._workspace.path, written, self._at_start, removed)
            self._evidence.write_changes(PROTECTED, self._workspace.path, Changes(written, removed))

    def restore(self, changes: Changes) -> list[str]:
        """Returns what was put back, apart from compiled files."""
        # `changes` are from the fixture, and so miss a file that set-up made and the agent removed.
        gone = (name for name in self._made_at_start if not os.path.lexists(f"{self._workspace.path}/{name}"))
        names = (*changes.written, *changes.removed, *gone)
        chosen = {root for name in names for root in (*self._roots(name), *self._dependency_roots(name))}
        roots = sorted(root for root in chosen if chosen.isdisjoint(_parents(root)))
        path, fixture = self._workspace.path, self._workspace.fixture
        shared = [
            root
            for root in roots
            if _base(root) in (*_SHARED_CONFIGURATION, "package.json")
            and not self._protected(root)
            and not self._dependency_roots(root)
        ]
        theirs = {name: trees.read_file(path, name) for name in shared}
        tests = {
            name: trees.read_file(path, name) for name in self._files.tests.get(".", ()) if name in chosen
        }
        for root in roots:
            trees.remove(trees.make_way(path, root))
            if fixture:
                trees.copy_entry(fixture / root, path, root)
        trees.make_folder(path)
        if roots:
            self._evidence.unpack(
                self._at_start, path, lambda name: not chosen.isdisjoint((name, *_parents(name)))
            )
        self.rewritten.update(name for name in tests if _lost_lines(trees.read_file(path, name), tests[name]))
        # These files hold more than the test runner's settings, and the rest is the agent's to change.
        for name, content in theirs.items():
            if content is not None and _runners_part(name, content) == _runners_part(
                name, trees.read_file(path, name)
            ):
                trees.write_file(path, name, content)
                roots.remove(name)
        return [root for root in roots if _base(root) != "__pycache__"]

    @cached_property
    def _dependencies(self) -> set[str]:
        """The folders of installed packages that the agent began with."""
        found = {*self._files.dependencies, *(self._task.environment.keep if self._task.environment else ())}
        return found.union(filter(None, map(_dependency_folder, self._made_at_start)))

    @cached_property
    def _made_at_start(self) -> list[str]:
        if not self._at_start.exists():
            return []
        with tarfile.open(self._at_start, "r:") as archive:
            return [self._evidence.restored(member.name) for member in archive if not member.ischr()]

    def _dependency_roots(self, name: str) -> list[str]:
        """A new `node_modules` that lies nearer to a test would hide the one that the agent began with."""
        folder = _dependency_folder(name)
        known = self._dependencies if folder else ()
        hides = _base(folder) == "node_modules" and "node_modules" in map(_base, known)
        if not (folder in known or hides) or any(
            trees.is_under(each, name) for each in self._files.solution_changes
        ):
            return []
        return [name] if self._is_fixed(name) else []

    def _protected(self, name: str) -> list[str]:
        return [
            root for root in self._task.protect if trees.is_under(name, root) or trees.is_under(root, name)
        ]

    def _roots(self, name: str) -> list[str]:
        """What must be put back if `name` has changed."""
        if not self._is_fixed(name):
            return []
        if tests := self._files.tests.get(name):
            return [*self._protected(name), *(each for each in tests if self._is_fixed(each))]
        if (
            self._runs_any_tests
            and _OF_NODE.fullmatch(_base(name))
            and not _dependency_folder(name)
            and name not in self._files.solution_changes
        ):
            return [*self._protected(name), name]
        parts = name.split("/")
        for depth, part in enumerate(parts):
            stem = part.partition(".")[0]
            is_module = part.removeprefix(stem) in _MODULE_ENDINGS or part.endswith(".so")
            shadows = is_module and (
                stem in _START_UP
                or (depth == 0 and stem in _LIBRARIES and stem not in self._files.own_modules)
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

    def _is_fixed(self, name: str) -> bool:
        return not any(trees.is_under(name, root) for root in self._task.editable)

    def _is_no_data(self, name: str, part: str) -> bool:
        """PyTorch's weights end in .pth too. Python's own are text."""
        return not part.endswith(".pth") or b"\0" not in (
            trees.read_file(self._workspace.path, name, 64) or b""
        )


def _base(name: str) -> str:
    return name.rpartition("/")[2]


def _parents(name: str) -> list[str]:
    return [".", *(name[:index] for index, character in enumerate(name) if character == "/")] * (name != ".")


def _dependency_folder(name: str) -> str:
    parts = name.split("/")
    return next(
        ("/".join(parts[: at + 1]) for at, part in enumerate(parts) if part in DEPENDENCY_FOLDERS), ""
    )


def _lost_lines(before: bytes | None, after: bytes | None) -> bool:
    """Returns whether a line is gone or changed, in more than a formatter would change."""
    kept = _LAYOUT.sub(b"", after or b"")
    return any(_LAYOUT.sub(b"", line) not in kept for line in (before or b"").splitlines())


def _runners_part(name: str, content: bytes | None) -> object:
    try:
        text = (content or b"").decode()
        if name.endswith(".json"):
            keys = json.loads(text or "{}")
            scripts = {key: value for key, value in keys.get("scripts", {}).items() if "test" in key}
            return [scripts, *map(keys.get, ("jest", "mocha", "ava"))]
        if name.endswith(".toml"):
            return tomllib.loads(text).get("tool", {}).get("pytest")
        parser = configparser.ConfigParser(interpolation=None)
        parser.read_string(text)
        return {section: dict(parser[section]) for section in parser.sections() if "pytest" in section}
    except (ValueError, AttributeError, RecursionError, configparser.Error):
        return content
