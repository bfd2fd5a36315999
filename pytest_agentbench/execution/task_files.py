"""What a task's own folders tell: the packages under test, the files of tests, and what the solution changes."""

from __future__ import annotations

import filecmp
import os
import re
import stat
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path

from pytest_agentbench.checks.guards import SOURCE_FOLDERS
from pytest_agentbench.execution.diff import DEPENDENCY_FOLDERS
from pytest_agentbench.jails.protocol import WORKSPACE
from pytest_agentbench.store import trees
from pytest_agentbench.suite.tasks import Task

TEST_FILE = re.compile(r"(^|/)((tests?|__tests__|spec)/|test_[^/]*$|tests?\.\w+$|[^/]*[._](test|spec)\.\w+$)")
_NO_PACKAGE = re.compile(r"conftest|setup|tests?(_.*)?|.*_test")


class TaskFiles:
    def __init__(
        self,
        folders: tuple[Path | None, ...],
        python_path: str,
        editable: Sequence[str],
        test_paths: Sequence[str],
    ) -> None:
        self._fixture, self._solution, self._validation = folders
        self._editable, self._test_paths = editable, [_in_workspace(path) for path in test_paths]
        self._trees = list(filter(None, folders[:2]))
        roots = ["", *map(_in_workspace, python_path.split(":"))]
        roots += [
            name
            for name in SOURCE_FOLDERS
            if not any((t / name / "__init__.py").exists() for t in self._trees)
        ]
        self._roots = [root for root in dict.fromkeys(roots) if not root.startswith(("/", ".."))]

    @staticmethod
    def of(task: Task) -> TaskFiles:
        """The task's folders must be the frozen ones."""
        folders = tuple(
            each if isinstance(each, Path) else None
            for each in (task.fixture, task.solution, task.validation)
        )
        test_paths = tuple(path for check in task.checks for path in check.test_paths)
        return _cached(folders, task.env.get("PYTHONPATH", ""), task.editable, test_paths)

    @cached_property
    def own_modules(self) -> list[str]:
        """Top-level names that the fixture or solution has, or that the task calls editable."""
        names = [name for tree in self._trees for name in os.listdir(tree)]
        stems = {name.removesuffix(".py") for name in (*names, *self._editable, *self.packages)}
        return sorted(stem for stem in stems if stem.isidentifier() and stem != "conftest")

    @cached_property
    def packages(self) -> list[str]:
        """The Python packages and modules under test, which no check may take from anywhere else."""
        paths = [path for tree in self._trees for root in self._roots for path in (tree / root).glob("*")]
        names = {path.stem for path in paths if path.suffix == ".py" or os.path.isfile(path / "__init__.py")}
        names -= sys.stdlib_module_names
        return sorted(name for name in names if name.isidentifier() and not _NO_PACKAGE.fullmatch(name))

    @cached_property
    def solution_changes(self) -> frozenset[str]:
        solution, fixture = self._solution, self._fixture
        return frozenset(
            name
            for name, found in (trees.walk(solution) if solution else ())
            if solution
            and not stat.S_ISDIR(found.st_mode)
            and not (fixture and _is_same(solution / name, fixture / name))
        )

    @cached_property
    def dependencies(self) -> frozenset[str]:
        """The fixture's folders of installed packages."""
        return frozenset(name for name in self._files if name.rpartition("/")[2] in DEPENDENCY_FOLDERS)

    @cached_property
    def tests(self) -> Mapping[str, Sequence[str]]:
        """From each file of tests that a check names, and from each folder above it, to those files."""
        found = defaultdict(list)
        for name in self._files.keys() - self.solution_changes if self._test_paths else ():
            is_named = any(trees.is_under(name, path) for path in self._test_paths)
            is_test = TEST_FILE.search(name) or (
                name in self._test_paths and re.search(r"(^|/)check[^/]*$", name)
            )
            if is_named and is_test and self._files[name]:
                for path in (Path(name), *Path(name).parents):
                    found[str(path)].append(name)
        return dict(found)

    @cached_property
    def _files(self) -> Mapping[str, bool]:
        """Whether each of the fixture's names is a file's. Its history and its dependencies are not entered."""

        def skip(name: str) -> bool:
            return name == ".git" or os.path.basename(os.path.dirname(name)) in DEPENDENCY_FOLDERS

        walked = trees.walk(self._fixture, skip) if self._fixture else ()
        return {name: not stat.S_ISDIR(found.st_mode) for name, found in walked}


_cached = lru_cache(maxsize=256)(TaskFiles)


def _in_workspace(path: str) -> str:
    return os.path.relpath(path, WORKSPACE) if trees.is_under(path, WORKSPACE) else os.path.normpath(path)


def _is_same(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)
