"""An agent's changes as a unified diff, for people to read. `changes.tar` has them exactly."""

from __future__ import annotations

import difflib
import os
import re
import stat
from collections.abc import Iterator, Sequence
from io import BytesIO
from pathlib import Path

from pytest_agentbench.execution.workspace import FOLDER, Changes, FileIndex
from pytest_agentbench.store import trees

_LARGEST_FILE = 200_000
_MOST_LINES = 4000
_LARGEST_DIFF = 500_000
DEPENDENCY_FOLDERS = frozenset({"node_modules", ".venv", "venv", "site-packages"})
_NOISE = re.compile(r"(^|/)(__pycache__|\.pytest_cache|\.git(?!/hooks/|/config$))(/|$)")


def changed_names(changes: Changes, before: FileIndex, after: FileIndex) -> list[str]:
    """Returns each changed file. A removed folder and an added folder of dependencies are one name, with a `/`."""
    names = {name + "/" * (before[name] == FOLDER) for name in changes.removed}
    for name in changes.written:
        parts = name.split("/")
        tops = (
            "/".join(parts[: depth + 1]) for depth, part in enumerate(parts) if part in DEPENDENCY_FOLDERS
        )
        if added := next((top for top in tops if top not in before and after.get(top) == FOLDER), None):
            names.add(f"{added}/")
        elif after[name] != FOLDER or name in before:
            names.add(name)
    return sorted(name for name in names if not _NOISE.search(name))


def diff_of(names: Sequence[str], before: Path | None, after: Path) -> str:
    """Returns the diff of these `changed_names`. Past a size, it only names them."""
    pieces, size = [], 0
    for name in names:
        if name.endswith("/"):
            pieces.append(f"{name} was {'added' if os.path.lexists(after / name) else 'removed'}\n")
        elif size > _LARGEST_DIFF:
            pieces.append(f"{name} changed: see changes.tar\n")
        else:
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
