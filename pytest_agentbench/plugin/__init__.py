"""The pytest plugin. Every pytest run loads this, so all that is heavy waits until a suite is found."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from pytest_agentbench.plugin import discovery, fixtures, hookspecs, options, workers


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add_prefixed(parser)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None]:
    discovery.keep_conftests_of_tasks_out(early_config)
    yield
    options.add_short(parser, early_config, args)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "agentbench(**task_keys): run this test once for each arm and trial of the nearest suite.yaml",
    )
    for part in (discovery, fixtures, workers):
        config.pluginmanager.register(part)
