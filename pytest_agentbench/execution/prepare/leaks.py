"""Finds a task's solution or hidden tests in places where its agent can read them."""

from __future__ import annotations

import hashlib
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from pytest_agentbench.errors import AgentbenchError
from pytest_agentbench.store import trees
from pytest_agentbench.store.git import git
from pytest_agentbench.suite.arms import Arm
from pytest_agentbench.suite.discovery import SUITE_FILE, TASK_FILE
from pytest_agentbench.suite.tasks import FileCopy, Task

_TELLING = 24  # Shorter texts turn up by chance.
_LARGEST = 2**20


def leaks(task: Task, arms: Iterable[Arm]) -> Iterator[str]:
    hidden = [tree for tree in (task.validation, task.solution) if isinstance(tree, Path)]
    fixture = _contents(task.fixture, hidden)
    secrets = {
        f"solution/{name}": content.strip()
        for name, content in _contents(task.solution).items()
        if content.strip() not in fixture.get(name, b"")
    }
    secrets["its solution_answer"] = (task.solution_answer or "").strip().encode()
    secrets = {name: content for name, content in secrets.items() if len(content) >= _TELLING}
    places = {"the prompt": "\n".join(task.prompts).encode()}
    if task.solution_answer is None or task.solution:
        moved = str(task.solution_command)  # A file that the solution renames is no leak.
        places |= {f"the fixture's {name}": content for name, content in fixture.items() if name not in moved}
    for arm in arms:
        given = {
            **arm.files,
            **{place: mount.path for place, mount in arm.mounts.items()},
            "skills": arm.skills,
        }
        for place, path in given.items():
            places |= {
                f"{place}/{name}".rstrip("/") + f" of arm '{arm.name}'": text
                for name, text in (_of_arm(path) if path else {}).items()
            }
    for secret, content in secrets.items():
        if where := next((place for place, text in places.items() if content in text), None):
            yield f"the agent can read {secret} in {where}. Remove it there."
    if task.git == "keep" and isinstance(task.fixture, Path):
        for name, content in _contents(task.solution).items():
            blob = hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()
            with suppress(AgentbenchError):
                if content != fixture.get(name) and git(task.fixture, "cat-file", "-t", blob):
                    yield f"the agent can read solution/{name} in the fixture's git history. Use git: fresh."


@lru_cache(maxsize=32)
def _of_arm(path: Path) -> Mapping[str, bytes]:
    return _contents(path)


def _contents(
    tree: Path | Mapping[str, str | FileCopy] | None, without: Iterable[Path] = ()
) -> dict[str, bytes]:
    if isinstance(tree, Mapping):
        found: dict[str, bytes] = {}
        for name, content in tree.items():
            inner = (
                {"": content.encode(errors="replace")}
                if isinstance(content, str)
                else _contents(content.path)
            )
            found |= {f"{name}/{below}".rstrip("/"): data for below, data in inner.items()}
        return found
    if tree is None:
        return {}
    if tree.is_file():
        return {"": tree.read_bytes()} if tree.stat().st_size <= _LARGEST else {}
    unseen = set(without)

    def skip(name: str) -> bool:
        path = tree / name
        return (
            path.name in (".git", "node_modules", TASK_FILE) or path in unseen or (path / SUITE_FILE).exists()
        )

    return {
        name: (tree / name).read_bytes()
        for name, entry in trees.walk(tree, skip)
        if stat.S_ISREG(entry.st_mode) and entry.st_size <= _LARGEST
    }
