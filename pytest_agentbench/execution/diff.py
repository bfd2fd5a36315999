"""An agent's changes as a unified diff, for people to read. `changes.tar` has them exactly."""

from __future__ import annotations

import difflib
import os
import stat
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

from pytest_agentbench.execution.workspace import Changes
from pytest_agentbench.store import trees

_LARGEST_FILE = 200_000
_MOST_LINES = 4000
_LARGEST_DIFF = 500_000
_NOISE = {".git", "__pycache__", ".pytest_cache", "node_modules"}


def diff_of(changes: Changes, before: Path | None, after: Path) -> str:
    pieces, size = [], 0
    for name in sorted((*changes.written, *changes.removed)):
        if size > _LARGEST_DIFF:
            pieces.append("More files changed: see changes.tar.\n")
            break
        if _NOISE.isdisjoint(name.split("/")):
            pieces.append("".join(_lines(name, before, after)))
            size += len(pieces[-1])
    return "".join(pieces)


def _lines(name: str, before: Path | None, after: Path) -> Iterator[str]:
    if os.path.islink(path := f"{after}/{name}"):
        yield f"{name} is a link to {os.readlink(path)}\n"
        return
    old, new = (trees.read_file(root, name, _LARGEST_FILE) if root else None for root in (before, after))
    if old is None and not os.path.lexists(path):
        yield f"{name} was removed\n"
    elif any(_unreadable(content) for content in (old, new) if content):
        yield f"{name} was {'removed' if new is None else 'written'} (binary or large)\n"
    else:
        modes = [_mode(f"{root}/{name}") for root, text in ((before, old), (after, new)) if text is not None]
        if len(set(modes)) > 1:
            yield f"{name} changed its mode from {modes[0]:o} to {modes[1]:o}\n"
        if old != new and not old and not new:
            yield f"{name} was {'removed' if new is None else 'written'} (empty)\n"
        elif old and new and old != new and old.splitlines() == new.splitlines():
            yield f"{name} changed only in its line endings\n"
        names = ("/dev/null" if old is None else f"a/{name}", "/dev/null" if new is None else f"b/{name}")
        for line in difflib.unified_diff(_split(old), _split(new), *names):
            yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _split(content: bytes | None) -> list[str]:
    """Lines with their endings. Contents that differ give lines that differ."""
    return [line.decode(errors="backslashreplace") for line in BytesIO(content or b"")]


def _mode(path: str) -> int:
    return stat.S_IMODE(os.lstat(path).st_mode)


def _unreadable(content: bytes) -> bool:
    return b"\0" in content or len(content) >= _LARGEST_FILE or content.count(b"\n") > _MOST_LINES
