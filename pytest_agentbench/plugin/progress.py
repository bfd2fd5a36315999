"""A line now and then on a long run: cells ended, money spent and time to go."""

from __future__ import annotations

import time

import pytest

from pytest_agentbench.run.coordinator import Coordinator
from pytest_agentbench.store.records import NANO

_PROGRESS_SECONDS = 30


class Progress:
    def __init__(self, config: pytest.Config, coordinator: Coordinator) -> None:
        self._config, self._coordinator = config, coordinator
        self._started = self._last_progress = time.monotonic()

    def pytest_runtest_logfinish(self) -> None:
        now, terminal = time.monotonic(), self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal and now - self._last_progress >= _PROGRESS_SECONDS:
            self._last_progress = now
            ended, due, spent = self._coordinator.progress()
            if 0 < ended < due:
                minutes = (now - self._started) / ended * (due - ended) / 60
                left = f"about {minutes:.0f} min" if minutes >= 1 else "under a minute"
                money = f", ${spent / NANO:,.2f} spent or reserved" if spent else ""
                terminal.write(f"\nagentbench: {ended:,} of {due:,} cells{money}, {left} to go\n", flush=True)
