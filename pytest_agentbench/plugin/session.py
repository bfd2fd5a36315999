"""Drives a pytest session for a command, so that Python tasks and a `conftest.py` count as they do under `pytest`."""

from __future__ import annotations

import io
import sys
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout

import pytest

from pytest_agentbench.plugin.collection import Collection
from pytest_agentbench.plugin.discovery import COLLECTION
from pytest_agentbench.plugin.modes import Mode
from pytest_agentbench.plugin.options import MODE_PLUGIN

_BROKE_OFF = (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR)


class PytestRun:
    """What the session knew when it ended."""

    def __init__(self, mode: Mode) -> None:
        self._mode, self.code = mode, 0
        self.collection: Collection | None = None
        self.items: Sequence[pytest.Item] = ()

    @property
    def was_interrupted(self) -> bool:
        return self.code in (*_BROKE_OFF, pytest.ExitCode.USAGE_ERROR)

    def pytest_configure(self, config: pytest.Config) -> None:
        config.pluginmanager.register(self._mode, MODE_PLUGIN)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self.collection = session.config.stash.get(COLLECTION, None)
        self.items = getattr(session, "items", ())


def run_pytest(arguments: Sequence[str], mode: Mode, *, quiet: bool) -> PytestRun:
    """A quiet session shows its output only if it broke off. xdist is off, as its workers would not have the mode."""
    session, output = PytestRun(mode), io.StringIO()
    with redirect_stdout(output) if quiet else nullcontext():
        session.code = int(pytest.main([*arguments, "-n0", "--dist=no"], plugins=[session]))
    if session.code in _BROKE_OFF:
        sys.stdout.write(output.getvalue())
    return session
