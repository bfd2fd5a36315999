"""Hooks through which a plugin or a `conftest.py` adds to us. Our own kinds come the same way.

Each returns a mapping from the name that suite files use. A later plugin's name replaces an earlier one's.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_agentbench.agents.protocol import Agent
    from pytest_agentbench.checks.protocol import Check
    from pytest_agentbench.jails.protocol import Jail
    from pytest_agentbench.suite.datasets import Format


def pytest_agentbench_agents() -> Mapping[str, type[Agent]] | None:
    """Agents, for an arm's `agent`."""


def pytest_agentbench_checks() -> Mapping[str, type[Check]] | None:
    """Kinds of check, for a task's `checks`."""


def pytest_agentbench_jails() -> Mapping[str, type[Jail]] | None:
    """Jails, for `--jail` and `jail.kind`."""


def pytest_agentbench_formats() -> Mapping[str, Format] | None:
    """Readers of tasks, for a dataset's `format`."""
