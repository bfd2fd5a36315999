"""Copies and hashes what cells read, so that an edit during the run changes none of them."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from pytest_agentbench.errors import UserError, shown_path
from pytest_agentbench.store import trees
from pytest_agentbench.store.file_lock import locked
from pytest_agentbench.store.git import git
from pytest_agentbench.store.hashing import digest, tree_hash
from pytest_agentbench.suite.arms import Mount
from pytest_agentbench.suite.discovery import SUITE_FILE, TASK_FILE
from pytest_agentbench.suite.tasks import FileCopy

_NEVER = (".git", ".agentbench", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".DS_Store")
_ONE_COMMIT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_PARAMETERS": "'gc.auto=0' 'maintenance.auto=false'",  # They would go on in the background.
    **{f"GIT_{who}_NAME": "agentbench" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "agentbench@localhost" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_DATE": "2000-01-01T00:00:00Z" for who in ("AUTHOR", "COMMITTER")},
}


class Snapshot(NamedTuple):
    path: Path
    hash: str


def commit_all(folder: Path) -> None:
    """Makes a folder of ours a repository of one commit. Nothing stays of an earlier one that this made."""
    commit = ["commit", "--allow-empty", "-m", "Start"]
    steps = [["init", "-b", "main", "--template="], ["add", "-A"], commit]
    if (folder / ".git").exists():
        steps = [
            ["add", "-A"],
            [*commit, "--amend"],
            ["reflog", "expire", "--expire=now", "--all"],
            ["prune"],
        ]
    for words in steps:
        git(folder, *words, env=_ONE_COMMIT)


class SnapshotStore:
    """Workers on one machine share its folder: the first to need a thing freezes it for all."""

    def __init__(self, folder: Path, hidden: Collection[Path]) -> None:
        self._folder = folder
        self._hidden = {os.path.realpath(path) for path in hidden}

    def hide(self, paths: Iterable[Path]) -> None:
        self._hidden.update(map(os.path.realpath, paths))

    def tree(
        self,
        source: Path | Mapping[str, str | FileCopy],
        history_kind: str | None = None,
        without: Collection[object] = (),
    ) -> Snapshot:
        """A task's folder, less any folders of `without` that lie in it."""
        secret = {os.path.realpath(path) for path in without if isinstance(path, Path)}

        def make(target: Path) -> str:
            target.mkdir()
            for name, content in (
                {"": FileCopy(path=source)} if isinstance(source, Path) else source
            ).items():
                if isinstance(content, str):
                    trees.write_file(target, name, content.encode(errors="replace"))
                else:
                    trees.lay(content.path, target, name, self._skipper(content.path, secret))
            history = (
                source / ".git" if isinstance(source, Path) and os.path.lexists(source / ".git") else None
            )
            content_hash = tree_hash(target)
            if history_kind == "keep" and history:
                if not history.is_dir():
                    raise UserError("git: keep needs a whole clone, not a worktree or submodule.", history)
                trees.lay(history, target, ".git")
                return digest([content_hash, git(target, "rev-list", "--all")])
            if history_kind == "fresh" or history:
                commit_all(target)
                return digest([content_hash, "one commit"])
            return content_hash

        return self._once(["tree", source, history_kind, sorted(secret)], make)

    def mount(self, mount: Mount) -> Snapshot:
        """An arm's file or folder, less its history, its `.env` files and any suite in it."""
        path = mount.path
        if (
            os.path.realpath(path) in self._hidden
            or (path / TASK_FILE).exists()
            or (path / SUITE_FILE).exists()
        ):
            raise UserError(
                "this holds tasks' answers, which no agent may see. Give the agent a folder of its own.", path
            )

        def make(target: Path) -> str:
            with tempfile.TemporaryDirectory(dir=self._folder) as checkout:
                source = _at_ref(path, mount.ref, Path(checkout)) if mount.ref else path
                target.mkdir()
                trees.lay(source, target, "it", self._skipper(path, (), source, (".env", ".env.*")))
            return tree_hash(target)

        frozen = self._once(["mount", path, mount.ref], make)
        return frozen._replace(path=frozen.path / "it")

    def files(self, folder: Path, names: Sequence[str]) -> Snapshot:
        """These files of a folder."""

        def make(target: Path) -> str:
            target.mkdir()
            for name in names:
                trees.copy_entry(folder / name, target, name)
            return tree_hash(target)

        return self._once(["files", folder, names], make)

    def _skipper(
        self,
        origin: Path,
        secret: Collection[str],
        source: Path | None = None,
        patterns: Collection[str] = (),
    ) -> Callable[[str], bool]:
        real = os.path.realpath(origin)

        def skip(name: str) -> bool:
            base, whole = name.rpartition("/")[2], f"{real}/{name}"
            if base in _NEVER or name == TASK_FILE or whole in self._hidden or whole in secret:
                return True
            is_suite = os.path.exists(f"{source or origin}/{name}/{SUITE_FILE}")
            return is_suite or any(fnmatchcase(base, pattern) for pattern in patterns)

        return skip

    def _once(self, what: object, make: Callable[[Path], str]) -> Snapshot:
        target = self._folder / digest(what)[:24]
        record = target.with_suffix(".hash")
        with locked(target.with_suffix(".lock")):
            if not record.exists():
                trees.remove(target)
                try:
                    record.write_text(make(target))
                except OSError as error:
                    raise UserError(
                        f"cannot copy this for the run: {error.strerror}.", error.filename
                    ) from None
        return Snapshot(target, record.read_text())


def _at_ref(path: Path, ref: str, into: Path) -> Path:
    folder = path if path.is_dir() else path.parent
    tar, tree = into / "tree.tar", into / "tree"
    tree.mkdir()
    try:
        git(folder, "archive", "-o", str(tar), "--end-of-options", ref, "." if path.is_dir() else path.name)
    except UserError as error:
        fix = "Correct 'ref', or fetch it: CI checkouts often hold one commit only."
        raise UserError(f"cannot read {shown_path(path)} at the ref '{ref}' ({error}). {fix}") from None
    trees.unpack(tar, tree)
    return tree if path.is_dir() else tree / path.name
