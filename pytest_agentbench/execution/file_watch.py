"""Notes which of the host's files an arm's or a task's Python code opens, through Python's audit events."""

from __future__ import annotations

import importlib.util
import itertools
import os
import sys
import tempfile
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from pytest_agentbench.store.opened_files import WRITTEN, hash_now
from pytest_agentbench.suite.arms import Checkout

_SYSTEM = ("/usr", "/proc", "/sys", "/dev", "/run", "/etc/ssl", "/etc/pki", "/etc/mime.types")
_LIBRARIES = {"site-packages", "dist-packages", ".git", ".pytest_cache"}
_MOST_CARRIED = 200
_active: list[FileWatch] = []


class FileWatch:
    """It outlives a cell, since code may read a file once and keep it for the cells that follow."""

    def __init__(self, root: Path, project: Path, own: Collection[Path], *, with_code: bool = True) -> None:
        """Names are paths from `root` for files in `project`. `own` are the folders of runs and caches."""
        self._root, self._project, self._with_code = root.resolve(), project.resolve(), with_code
        self._own = [*(path.resolve() for path in own), Path(__file__).resolve().parents[1]]
        self._seen: dict[str, bool] = {}
        self._before: dict[str, str] = {}
        self.read: set[Path] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        _listen()
        _active.append(self)
        try:
            yield
        finally:
            _active.remove(self)

    def note(self, path: str, writes: bool) -> None:
        self._seen[path] = writes or self._seen.get(path, False)

    def take(self, known: Collection[Path] = ()) -> dict[str, str]:
        """Returns the files that were opened, each with its hash. `known` ones are in a fingerprint already."""
        seen, self._seen, found = self._seen, {}, {}
        for text, writes in list(seen.items()):
            with suppress(ValueError):
                text = text if writes else importlib.util.source_from_cache(text)
            path = Path(text)
            self.read |= set() if writes else {path}
            if "__pycache__" not in path.parts and path not in known and (name := self._name(path)):
                found[name] = WRITTEN if writes or self._before.get(name) == WRITTEN else hash_now(path)
        self._before |= found
        return dict(itertools.islice(self._before.items(), _MOST_CARRIED)) | found

    def _name(self, path: Path) -> str | None:
        real = Path(os.path.realpath(path))
        if _LIBRARIES & {*real.parts} or not real.is_file() or (real.suffix == ".py" and not self._with_code):
            return None
        # A commit's files lie in one of our own folders.
        if any(real.is_relative_to(own) and not self._project.is_relative_to(own) for own in self._own):
            return None
        if real.is_relative_to(os.path.dirname(os.__file__)):
            return None
        if (near := Path(os.path.realpath(path.parent)) / path.name).is_relative_to(self._project):
            return os.path.relpath(near, self._root)
        if any(real.is_relative_to(str(top)) for top in (*_SYSTEM, *self._own, tempfile.gettempdir())):
            return None
        return f"~/{path.relative_to(Path.home())}" if path.is_relative_to(Path.home()) else str(path)


def not_of_commit(read: Collection[Path], checkout: Checkout) -> list[str]:
    """Returns the files that were read from the working tree, although the commit has them otherwise."""
    return sorted(
        str(real.relative_to(checkout.repository))
        for real in (Path(os.path.realpath(path)) for path in read)
        if (then := checkout.place_of(real)) != real and then.is_file() and hash_now(then) != hash_now(real)
    )


@cache
def _listen() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    # In a run of one process, the gateway's thread works beside the agent.
    if event == "open" and _active and not threading.current_thread().name.startswith("agentbench-"):
        with suppress(TypeError, ValueError, OSError, IndexError):
            writes = bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
            _active[-1].note(os.path.abspath(os.fsdecode(arguments[0])), writes)
