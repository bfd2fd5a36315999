"""A line now and then on a long run: cells ended, money spent and time to go."""

from __future__ import annotations

import os
import time

import pytest

from pytest_agentbench.run.coordinator import Coordinator
from pytest_agentbench.store.records import NANO
from pytest_agentbench.text import for_terminal

_PROGRESS_SECONDS = 30


class Progress:
    def __init__(self, config: pytest.Config, coordinator: Coordinator) -> None:
        self._config, self._coordinator = config, coordinator
        self._started = self._last_progress = time.monotonic()
        # pytest captures the output while a cell runs, which is when a wait must be told.
        self._screen = os.dup(1)
        coordinator.on_wait = self._say

    def _say(self, sentence: str) -> None:
        os.write(self._screen, f"\nagentbench: {for_terminal(sentence)}\n".encode(errors="replace"))

    def pytest_unconfigure(self) -> None:
        self._coordinator.on_wait = lambda _: None
        os.close(self._screen)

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
