"""The pytest plugin. Every pytest run loads this, so all that is heavy waits until a suite is found."""

from __future__ import annotations

import sys
from collections.abc import Generator, Sequence
from importlib.machinery import ModuleSpec, PathFinder

import pytest


class _PlainImports:
    """pytest would rewrite all our modules as tests, and do so on every run where it cannot cache them."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("pytest_agentbench.") else None


sys.meta_path.insert(0, _PlainImports)

from pytest_agentbench.plugin import discovery, fixtures, hookspecs, options  # noqa: E402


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
    for part in (discovery, fixtures):
        config.pluginmanager.register(part)
    if config.getoption("dist", "no") != "no":
        from pytest_agentbench.plugin.xdist import workers

        config.pluginmanager.register(workers)
