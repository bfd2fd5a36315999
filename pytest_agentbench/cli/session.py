"""Drives a pytest session for a subcommand, so that Python tasks and a `conftest.py` count."""

from __future__ import annotations

import io
import sys
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout

import pytest

from pytest_agentbench.plugin.collection import Collection
from pytest_agentbench.plugin.discovery import COLLECTION


class PytestRun:
    """What the session knew when it ended."""

    def __init__(self) -> None:
        self.code = 0
        self.collection: Collection | None = None
        self.items: Sequence[pytest.Item] = ()

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self.collection = session.config.stash.get(COLLECTION, None)
        self.items = getattr(session, "items", ())


def run_pytest(arguments: Sequence[str], *, quiet: bool) -> PytestRun:
    """A quiet session shows its output only if it broke off."""
    session, output = PytestRun(), io.StringIO()
    with redirect_stdout(output) if quiet else nullcontext():
        session.code = int(pytest.main(list(arguments), plugins=[session]))
    if session.code in (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR):
        sys.stdout.write(output.getvalue())
    return session


def was_interrupted(session: PytestRun) -> bool:
    return session.code in (
        pytest.ExitCode.INTERRUPTED,
        pytest.ExitCode.INTERNAL_ERROR,
        pytest.ExitCode.USAGE_ERROR,
    )
