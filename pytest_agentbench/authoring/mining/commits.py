"""A commit as a task's three folders. Git is only read, so the checkout stays as it is."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pytest_agentbench.errors import UserError
from pytest_agentbench.store import trees
from pytest_agentbench.store.git import git, git_bytes
from pytest_agentbench.store.hashing import digest
from pytest_agentbench.suite.cache import cache_folder

_INSTRUCTIONS = re.compile(r"(^|/)((CLAUDE|AGENTS|GEMINI)\.md|\.(claude|agents|codex|gemini|pi)/.*)$")
"""The files in which coding agents look for a project's instructions. An arm brings those, and no fixture has them."""
_TESTS = re.compile(
    r"(^|/)((tests?|__tests__|spec|__snapshots__|__mocks__|testdata)/|(conftest|tests?)\.\w+$|test[_-][^/]*$)"
    r"|[._-](test|spec)\.\w+$"
)
_LINK, _PROGRAM = "120000", "100755"
_BLOBS_AT_ONCE = 500
SHALLOW = "This is a shallow clone. Run: git fetch --unshallow"


class Blob(NamedTuple):
    mode: str
    id: str


class TaskFolders(NamedTuple):
    fixture: Path
    validation: Path
    solution: Path


def trees_folder() -> Path:
    """Returns where commits are kept as folders. They share their files, as hard links."""
    return cache_folder() / "commits"


def recent_commits(repo: Path, number: int) -> list[str]:
    """Returns the newest first, without merges."""
    try:
        is_shallow, prefix = git(repo, "rev-parse", "--is-shallow-repository", "--show-prefix").split("\n")[
            :2
        ]
        found = git(
            repo, "rev-list", "--no-merges", "--parents", f"-n{number}", "HEAD", "--", *["."] * bool(prefix)
        )
    except (UserError, OSError):
        raise UserError("this is no git repository with commits. Name the folder of one.", repo) from None
    lines = [line.split() for line in found.splitlines()]
    if is_shallow == "true" and any(len(line) == 1 for line in lines):
        raise UserError(f"the last {number:,} commits are not all here. {SHALLOW}", repo)
    return [line[0] for line in lines]


def instruction_files(repo: Path) -> list[str]:
    """Returns those of the working tree that git tracks."""
    names = git(repo, "ls-files", "-z").split("\0")
    return [name for name in names if _INSTRUCTIONS.search(name) and (repo / name).is_file()]


class CommitChange:
    """What one commit did to the files below `repo`."""

    def __init__(self, repo: Path, commit: str) -> None:
        self.repo = repo
        try:
            said = git(
                repo,
                "log",
                "-1",
                "--no-show-signature",
                "--format=%H %P%n%B",
                "--end-of-options",
                commit,
                "--",
            )
        except UserError:
            raise UserError(f"git does not know the commit {commit}. {self._how_to_fetch()}") from None
        head, _, self.message = said.partition("\n")
        self.commit, *self.parents = head.split()

    @cached_property
    def before(self) -> Mapping[str, Blob]:
        if not self.parents:
            raise UserError(f"the commit {self.commit[:8]} has no parent here. {self._how_to_fetch()}")
        return self._files(self.parents[0])

    @cached_property
    def after(self) -> Mapping[str, Blob]:
        return self._files(self.commit)

    @cached_property
    def _written(self) -> Mapping[str, Blob]:
        return {name: blob for name, blob in self.after.items() if self.before.get(name) != blob}

    @cached_property
    def tests(self) -> Mapping[str, Blob]:
        """The files of tests, and of their data, that it wrote."""
        return {name: blob for name, blob in self._written.items() if _TESTS.search(name)}

    @cached_property
    def fix(self) -> Mapping[str, Blob]:
        """The other files that it wrote."""
        return {name: blob for name, blob in self._written.items() if name not in self.tests}

    @cached_property
    def removed(self) -> list[str]:
        return [name for name in self.before if name not in self.after and not _TESTS.search(name)]

    def texts(self, name: str) -> tuple[str, str]:
        """Returns a file before and after. It is empty where it is not there."""
        old, new = (
            git_bytes(self.repo, "cat-file", "blob", files[name].id).decode(errors="replace")
            if name in files
            else ""
            for files in (self.before, self.after)
        )
        return old, new

    def folders(self) -> TaskFolders:
        return TaskFolders(*map(self._folder, (self.before, self.tests, self.fix)))

    def _how_to_fetch(self) -> str:
        is_shallow = "true" in git(self.repo, "rev-parse", "--is-shallow-repository")
        return SHALLOW if is_shallow else "Fetch it, or remove this row."

    def _files(self, commit: str) -> dict[str, Blob]:
        """`git archive` would not do, since projects often keep their tests out of archives."""
        lines = git(self.repo, "ls-tree", "-r", "-z", commit).split("\0")[:-1]
        entries = ((*about.split(), name) for about, _, name in (line.partition("\t") for line in lines))
        return {
            name: Blob(mode, id)
            for mode, kind, id, name in entries
            if kind == "blob" and not _INSTRUCTIONS.search(name)
        }

    def _folder(self, files: Mapping[str, Blob]) -> Path:
        folder, store = trees_folder() / digest(files)[:24], trees_folder() / "files"
        if folder.exists():
            return folder
        store.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.TemporaryDirectory(dir=store.parent) as scratch:
            draft = trees.make_folder(Path(scratch, "tree"))
            for blob, content in self._contents(
                {each for each in files.values() if not (store / "".join(each)).exists()}
            ):
                trees.write_file(Path(scratch), "file", content, 0o555 if blob.mode == _PROGRAM else 0o444)
                Path(scratch, "file").replace(store / "".join(blob))
            for name, blob in files.items():
                if blob.mode == _LINK:
                    trees.make_way(draft, name).symlink_to(os.fsdecode((store / "".join(blob)).read_bytes()))
                else:
                    os.link(store / "".join(blob), trees.make_way(draft, name))
            try:
                draft.rename(folder)
            except OSError:  # Another worker was first.
                if not folder.exists():
                    raise
        return folder

    def _contents(self, blobs: Iterable[Blob]) -> Iterator[tuple[Blob, bytes]]:
        wanted = list(blobs)
        for start in range(0, len(wanted), _BLOBS_AT_ONCE):
            part, place = wanted[start : start + _BLOBS_AT_ONCE], 0
            data = git_bytes(
                self.repo, "cat-file", "--batch=%(objectsize)", stdin="".join(f"{each.id}\n" for each in part)
            )
            for blob in part:
                begin = data.index(b"\n", place) + 1
                end = begin + int(data[place:begin])
                yield blob, data[begin:end]
                place = end + 1
