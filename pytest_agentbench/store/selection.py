"""Some of a run's cells, for readers that must not wait for all of a large run."""

from __future__ import annotations

from typing import NamedTuple

from pytest_agentbench.store.records import Revision


class Selection(NamedTuple):
    query: str
    """Gives the cells' ids."""
    values: tuple[object, ...]


def of_task(suite: str, task: str) -> Selection:
    return Selection("SELECT id FROM cells WHERE suite = ? AND task = ?", (suite, task))


def changed_since(revision: Revision) -> Selection:
    return Selection(
        "SELECT id FROM cells WHERE id > ? UNION SELECT cell FROM attempts WHERE id > ?"
        " UNION SELECT cell FROM results WHERE id > ?",
        revision,
    )
