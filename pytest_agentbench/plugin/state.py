"""What a session keeps, each part made at its first use."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, NamedTuple

import pytest

if TYPE_CHECKING:
    from pytest_agentbench.execution.attempt import Attempt
    from pytest_agentbench.run.controller import Controller
    from pytest_agentbench.store.records import CellKey

CELL: pytest.StashKey[CellKey] = pytest.StashKey()
"""On each item that is a cell."""
ATTEMPT: pytest.StashKey[Attempt] = pytest.StashKey()
"""On the item that is running."""
CONTROLLER: pytest.StashKey[Controller] = pytest.StashKey()
"""In the controller, once a suite has been met."""
ASKED_TASKS: pytest.StashKey[list[AskedTask]] = pytest.StashKey()

_making_controller = threading.Lock()


class AskedTask(NamedTuple):
    """A task's folder that was given as an argument, and so stands for that task of its suite."""

    suite: str
    folder: str


def controller_of(config: pytest.Config) -> Controller:
    with _making_controller:
        if CONTROLLER not in config.stash:
            from pytest_agentbench.plugin.settings import read_settings
            from pytest_agentbench.run.controller import Controller

            controller = config.stash[CONTROLLER] = Controller(lambda: read_settings(config).run)
            config.add_cleanup(controller.close)
        return config.stash[CONTROLLER]
