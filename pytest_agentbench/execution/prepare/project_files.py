"""A project's files as far as they can be part of an arm: what git does not ignore, less runs and suites."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pytest_agentbench.errors import AgentbenchError
from pytest_agentbench.store import trees
from pytest_agentbench.store.evidence import JOURNAL
from pytest_agentbench.store.git import git
from pytest_agentbench.suite.arms import Arm
from pytest_agentbench.suite.discovery import SUITE_FILE, TASK_FILE, is_ours
from pytest_agentbench.suite.suites import read_suite

_MADE_BY_TOOLS = ("__pycache__", ".agentbench", "*.egg-info", ".pytest_cache", ".*.schema.json")
_PRIVATE = re.compile(r"(^|/)\.(env(\.[^/]*|rc)?|npmrc|netrc|pypirc|git-credentials|git/.*)$")
_MARKS_A_FOLDER = (JOURNAL, "journal.new", TASK_FILE, "pyvenv.cfg")


class ProjectFiles(NamedTuple):
    folder: Path
    own: list[str]
    ignored: list[str]
    """Those that the arm's `ignore` names."""


def repository_of(folder: Path) -> Path | None:
    with suppress(AgentbenchError):
        return Path(git(folder, "rev-parse", "--show-toplevel").strip())
    return None


def project_files(
    arm: Arm, repository: Path, without: Collection[Path], *, to_show: bool = False
) -> ProjectFiles:
    """Returns those of the arm's commit if it has a `ref`, and else of the working tree, less `without`.

    With `to_show`, they are for a jail: with no file of passwords, and nothing of a suite's folder.
    """
    from pathspec import GitIgnoreSpec

    top = arm.checkout.folder if arm.checkout else repository
    folder = arm.project.resolve() if arm.project else top
    if arm.checkout and folder.is_relative_to(top):
        names = [name for name, found in trees.walk(folder) if not stat.S_ISDIR(found.st_mode)]
    elif repository_of(folder):
        names = list(_not_ignored(folder))
    else:
        lines = (trees.read_file(folder, ".gitignore") or b"").decode(errors="replace").splitlines()
        is_ignored = GitIgnoreSpec.from_lines([*lines, "node_modules", ".venv"]).match_file
        walked = trees.walk(folder, lambda name: is_ignored(name + "/" * (folder / name).is_dir()))
        names = [name for name, found in walked if not stat.S_ISDIR(found.st_mode)]
    if to_show:
        names = [name for name in names if not _PRIVATE.search(name)]
        without = [*without, *(folder / name for name in (arm.environment.keep if arm.environment else ()))]
    apart = {*without, *(arm.checkout.place_of(path) for path in without if arm.checkout)}
    apart |= {folder / os.path.dirname(name) for name in names if os.path.basename(name) in _MARKS_A_FOLDER}
    for name in names:
        if os.path.basename(name) == SUITE_FILE and is_ours(folder / name):
            apart.update(_of_suite(folder / name), [(folder / name).parent] * to_show)
    left_out = {os.path.relpath(os.path.realpath(path), folder) for path in apart} | {
        os.path.relpath(path, folder) for path in apart
    }
    left_out.discard(".")
    names = sorted(name for name in names if not _is_left_out(PurePosixPath(name), left_out))
    ignored = set(GitIgnoreSpec.from_lines(arm.ignore).match_files(names))
    return ProjectFiles(folder, [name for name in names if name not in ignored], sorted(ignored))


def _not_ignored(folder: Path) -> Iterator[str]:
    listed = git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in dict.fromkeys(name.rstrip("/") for name in listed.split("\0") if name):
        if (folder / name / ".git").exists() and not (folder / name).is_symlink():  # A submodule.
            yield from (f"{name}/{inner}" for inner in _not_ignored(folder / name))
        elif (folder / name).is_symlink() or (folder / name).is_file():
            yield name


def _is_left_out(name: PurePosixPath, left_out: Collection[str]) -> bool:
    return any(str(path) in left_out for path in (name, *name.parents)) or any(
        fnmatchcase(part, pattern)
        for part in name.parts
        for pattern in _MADE_BY_TOOLS
        if part[0] in "._" or "." in part
    )


def _of_suite(file: Path) -> Iterator[Path]:
    """Yields the suite's file, and all that belongs to its tasks, its checks and its arms' keys."""
    yield file
    yield from (test for test in file.parent.rglob("test*.py") if b"mark.agentbench" in test.read_bytes())
    with suppress(AgentbenchError):  # One that cannot be read only makes more of the project count.
        suite = read_suite(file)
        yield from suite.named_paths()
        yield from suite.data_files()
        yield from suite.paths_of("validation", "solution", "path")
