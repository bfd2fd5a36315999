"""A dataset's `sample`: a seeded choice of its tasks, in which each tag keeps its share."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Sequence

from pytest_agentbench.suite.tasks import Task

_MOST_TAGS = 8


def sample(tasks: Sequence[Task], size: int, seed: int) -> set[str]:
    """The ids. A larger sample holds every smaller one, so the results of a pilot stay of use."""
    return {task.id for task in _interleaved(tasks, 0, seed)[:size]}


def _interleaved(tasks: Sequence[Task], depth: int, seed: int) -> list[Task]:
    """In an order whose every start is spread over the first tags, and within each over the next ones."""
    if depth == _MOST_TAGS or all(len(task.tags) <= depth for task in tasks):
        return sorted(tasks, key=lambda task: _draw(seed, task.id))
    strata: dict[tuple[str, ...], list[Task]] = defaultdict(list)
    for task in tasks:
        strata[task.tags[: depth + 1]].append(task)
    placed = []
    for tags, members in strata.items():
        start = _draw(seed, tags)
        placed += [
            ((rank + start) / len(members), task)
            for rank, task in enumerate(_interleaved(members, depth + 1, seed))
        ]
    return [task for _, task in sorted(placed, key=lambda pair: pair[0])]


def _draw(seed: int, name: object) -> float:
    return int.from_bytes(hashlib.sha256(ascii((seed, name)).encode()).digest()[:7]) / 2**56
