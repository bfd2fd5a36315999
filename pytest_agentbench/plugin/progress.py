"""How far a run is: one line that stays under pytest's output in a terminal, and a plain line now and then in a log."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress

import pytest

from pytest_agentbench.analysis import figures
from pytest_agentbench.run.coordinator import Coordinator
from pytest_agentbench.store.records import NANO, Status
from pytest_agentbench.text import for_terminal, id_text, listed

LOG_SECONDS = 30.0
_TERMINAL_SECONDS = 0.5
_MOST_ARMS = 6
_ERASE_BELOW = "\x1b[J"
# Down and up again first, so that the screen has scrolled before the cursor's place is saved. The line never wraps.
_UNDER_CURSOR = "\x1bD\x1bM\x1b7\x1b[B\r\x1b[2K\x1b[?7l{}\x1b[?7h\x1b8"


class ProgressLine:
    def __init__(self, config: pytest.Config, coordinator: Coordinator) -> None:
        self._coordinator, self._started = coordinator, time.monotonic()
        # pytest captures the output while a cell runs, which is when this one is written.
        self._screen = os.dup(1)
        shares_screen = config.getoption("capture") == "no" or config.getoption("usepdb")
        is_terminal = (
            os.isatty(self._screen) and os.environ.get("TERM") != "dumb" and not os.environ.get("CI")
        )
        self._in_place = is_terminal and not shares_screen
        self._line = ""
        self._lock, self._ended = threading.RLock(), threading.Event()
        self._thread = threading.Thread(target=self._keep_telling, daemon=True)
        coordinator.models.on_wait = self._say

    def start(self) -> None:
        """Not before the jobs are forked, since a fork copies a thread's locks without the thread."""
        if self._thread.ident is None:
            self._thread.start()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logstart(self) -> Generator[None]:
        self.start()
        with self._line_hidden():
            yield

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self) -> Generator[None]:
        with self._line_hidden():
            yield

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logfinish(self) -> Generator[None]:
        with self._line_hidden():
            yield

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            self._stop()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None]:
        self._stop()  # Under xdist the loop began before this plugin was there.
        yield

    def pytest_unconfigure(self) -> None:
        self._stop()
        self._coordinator.models.on_wait = lambda _: None
        os.close(self._screen)

    def _stop(self) -> None:
        self._ended.set()
        if self._thread.is_alive():
            self._thread.join()
        with self._line_hidden():
            self._line = ""

    def _keep_telling(self) -> None:
        while not self._ended.wait(_TERMINAL_SECONDS if self._in_place else LOG_SECONDS):
            line = self._sentence()
            if self._in_place:
                with self._line_hidden():
                    self._line = line
            else:
                self._say(line)

    def _sentence(self) -> str:
        now = self._coordinator.progress()
        parts = [f"{now.ended:,} of {now.due:,} cells"]
        if now.spent or now.budget:
            parts.append(
                figures.spending(now.spent / NANO, None if now.budget is None else now.budget / NANO)
            )
        if 0 < now.ended < now.due:
            minutes = (time.monotonic() - self._started) / now.ended * (now.due - now.ended) / 60
            parts.append(f"about {minutes:.0f} min to go" if minutes >= 1 else "under a minute to go")
        passed = {arm: now.graded.get((arm, Status.PASSED), 0) for arm, _ in sorted(now.graded)}
        graded = {arm: passed[arm] + now.graded.get((arm, Status.FAILED), 0) for arm in passed}
        arms = [f"{id_text(arm)} {passed[arm]:,}/{graded[arm]:,}" for arm in passed if graded[arm]]
        if arms:
            parts.append(f"passed: {listed(arms, _MOST_ARMS)}")
        return "; ".join(parts)

    def _say(self, sentence: str) -> None:
        with self._line_hidden():
            self._write(f"\nagentbench: {for_terminal(sentence)}\n")

    @contextmanager
    def _line_hidden(self) -> Iterator[None]:
        with self._lock:
            if self._line:
                self._write(_ERASE_BELOW)
            try:
                yield
            finally:
                if self._line:
                    sys.stdout.flush()
                    self._write(_UNDER_CURSOR.format(self._line))

    def _write(self, text: str) -> None:
        with suppress(OSError):  # A reader that has gone is no reason to stop the run.
            os.write(self._screen, text.encode(errors="replace"))
