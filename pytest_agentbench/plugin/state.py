"""What a session keeps, each part made at its first use."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, NamedTuple

import pytest

if TYPE_CHECKING:
    from pytest_agentbench.cell.attempt import Attempt
    from pytest_agentbench.plugin.collection import Collection
    from pytest_agentbench.run.control import Control
    from pytest_agentbench.store.records import CellKey

CELL: pytest.StashKey[CellKey] = pytest.StashKey()
"""On each item that is a cell."""
ATTEMPT: pytest.StashKey[Attempt] = pytest.StashKey()
"""On the item that is running."""
CONTROL: pytest.StashKey[Control] = pytest.StashKey()
"""In the controller, once a suite has been met."""
COLLECTION: pytest.StashKey[Collection] = pytest.StashKey()
"""In each process that collects, once it has met a suite."""
ASKED_TASKS: pytest.StashKey[list[AskedTask]] = pytest.StashKey()

_making_control = threading.Lock()


class AskedTask(NamedTuple):
    """A task's folder that was given as an argument, and so stands for that task of its suite."""

    suite: str
    folder: str


def control_of(config: pytest.Config) -> Control:
    with _making_control:
        if CONTROL not in config.stash:
            from pytest_agentbench.plugin.settings import read_settings
            from pytest_agentbench.run.control import Control

            control = config.stash[CONTROL] = Control(lambda: read_settings(config).run)
            config.add_cleanup(control.close)
        return config.stash[CONTROL]


def collection_of(config: pytest.Config) -> Collection:
    if COLLECTION not in config.stash:
        from pytest_agentbench.memory import collector_paused

        with collector_paused():
            from pytest_agentbench.plugin.collection import Collection

        config.stash[COLLECTION] = Collection(config)
        config.pluginmanager.register(config.stash[COLLECTION], "agentbench-collection")
    return config.stash[COLLECTION]
