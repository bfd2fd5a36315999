"""From suite files and marked functions to items in the order of the schedule.

A user's mistake is kept until collection ends, and then stops the session as a usage error with no traceback.
"""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import pytest

from pytest_agentbench.errors import UserError, shown_path, suggest
from pytest_agentbench.plugin import builtin, marked_tests
from pytest_agentbench.plugin.options import TAKEN
from pytest_agentbench.plugin.run_setup import start_run
from pytest_agentbench.plugin.settings import Settings, read_settings
from pytest_agentbench.plugin.state import CELL
from pytest_agentbench.plugin.suite_registry import SuiteEntry, SuiteRegistry
from pytest_agentbench.plugin.xdist import workers
from pytest_agentbench.run import order
from pytest_agentbench.run.messages import ResolvedOptions, Share
from pytest_agentbench.store.hashing import digest
from pytest_agentbench.suite.discovery import SUITE_FILE, nearest_suite
from pytest_agentbench.suite.loading import PlacedTask
from pytest_agentbench.suite.suites import Suite, read_suite
from pytest_agentbench.text import for_terminal

_NO_ARMS = "this suite has no arms. Add one, such as 'arms: {A: {command: my-agent}}'."


class Collection:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._suites: dict[Path, Suite] = {}
        self._owned: dict[Path, set[Path] | None] = {}
        self._unwanted: set[pytest.Item] = set()
        self.controller = workers.connect(config)
        self._met_a_suite = False
        self.refusal: str | None = None
        self.header_lines = [
            f"--{name} belongs to another plugin here; ours is --agentbench-{name}"
            for name in config.stash.get(TAKEN, [])
        ]
        config.pluginmanager.register(builtin)

    @cached_property
    def settings(self) -> Settings:
        return read_settings(self._config)

    @cached_property
    def resolved(self) -> ResolvedOptions:
        return (
            ResolvedOptions(self.settings.run, {}) if self.settings.dry else self.controller.resolve_options()
        )

    @cached_property
    def registry(self) -> SuiteRegistry:
        return SuiteRegistry(self._config, self.settings, self.resolved)

    @contextmanager
    def _deferring_user_errors(self) -> Iterator[None]:
        try:
            yield
        except UserError as mistake:
            self.refusal = self.refusal or for_terminal(str(mistake))

    def _suite(self, file: Path) -> Suite:
        if file not in self._suites:
            self._suites[file] = read_suite(file)
        return self._suites[file]

    def _entry(self, file: Path) -> SuiteEntry:
        self._met_a_suite = True
        return self.registry.entry(file, self._suite(file))

    def owns(self, suite: Path, path: Path) -> bool:
        """Whether a path is a task's or an agent's. If the suite cannot be read, any folder may be."""
        if suite not in self._owned:
            self._owned[suite] = None
            with suppress(UserError):  # Said when the suite itself is collected, if it is.
                self._owned[suite] = set(self._suite(suite).named_paths())
        owned = self._owned[suite]
        return path.is_dir() if owned is None else path in owned

    def tasks_of(self, file: Path) -> tuple[SuiteEntry, list[PlacedTask]] | None:
        with self._deferring_user_errors():
            entry = self._entry(file)
            if entry.arms or not entry.suite.arms:
                return entry, self.registry.load_tasks(entry)
        return None

    def parametrize(self, metafunc: pytest.Metafunc) -> None:
        if wanted := self._config.stash.get(marked_tests.WANTED, None):
            marked_tests.parametrize(metafunc, [wanted])
            return
        parameters = []
        with self._deferring_user_errors():
            path = metafunc.definition.path
            if (file := nearest_suite(path.parent)) is None:
                fix = f"Put a {SUITE_FILE} with 'arms' in this folder, or in one above it."
                raise UserError(
                    f"{metafunc.definition.name} is marked agentbench, but has no arms. {fix}", path
                )
            entry = self._entry(file)
            if not (entry.suite.arms or entry.arms):
                raise UserError(_NO_ARMS, file)
            self.registry.count_cells(entry, marked_tests.cases_of(metafunc))
            parameters = marked_tests.parameters_of(entry)
        marked_tests.parametrize(metafunc, parameters)

    def require_a_suite(self) -> None:
        with self._deferring_user_errors():
            if not self.registry.entries:
                raise UserError(f"no suite was found. Name a folder with a {SUITE_FILE} in it or below it.")

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if not (isinstance(item, pytest.Function) and marked_tests.is_function_task(item)):
            return
        self._unwanted.add(item)
        with self._deferring_user_errors():
            if parameter := marked_tests.parameter_of(item):
                key = marked_tests.add_task(item, parameter, self.registry.entries[parameter.suite])
                if self.settings.mode.runs_python_tasks:
                    item.stash[CELL] = key
                    self._unwanted.remove(item)

    # Registered last, so that this runs after every other plugin has had its turn at the order.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None]:
        items[:] = [item for item in items if item not in self._unwanted]
        yield
        with self._deferring_user_errors():
            if self.refusal is None and self._met_a_suite:
                self._check_arms()
                share = self._arrange(items)
                broken = session.testsfailed and not self._config.getoption("continue_on_collection_errors")
                dry = self.settings.dry or bool(broken)
                self.header_lines += start_run(session, self.controller, self.registry, items, share, dry=dry)
        if self.refusal:
            items.clear()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self) -> None:
        if workers.is_worker(self._config):
            self.controller.add_header_lines(self.header_lines)
            if self.refusal:
                self.controller.refuse(self.refusal)
        elif self.refusal:
            raise pytest.UsageError(self.refusal)

    def pytest_report_collectionfinish(self) -> list[str]:
        return [f"agentbench: {for_terminal(line)}" for line in self.header_lines]

    def _check_arms(self) -> None:
        entries, asked = list(self.registry.entries.values()), self.settings.arms
        for entry in entries:
            if entry.tasks and not entry.arms and not entry.suite.arms:
                raise UserError(_NO_ARMS, entry.suite.file)
        left_out = [entry.suite for entry in entries if entry.suite.arms and not entry.arms]
        if asked and left_out and not any(entry.arms for entry in entries):
            hint = suggest(asked[0], [name for suite in left_out for name in suite.arms])
            others = f" Nor has any other of the {len(left_out)} suites." if len(left_out) > 1 else ""
            raise left_out[0].place("arms").error(f"unknown arm '{asked[0]}'.{others} {hint}")
        if left_out:
            why = f"with none of the arms {', '.join(asked)}" if asked else "not being part of this run"
            self.header_lines.append(f"left out, {why}: {', '.join(suite.name for suite in left_out)}")
        for entry in entries:
            below = any(
                other is not entry and other.suite.file.is_relative_to(entry.suite.folder)
                for other in entries
            )
            if entry.arms and not (
                entry.tasks or entry.skipped or below or any(entry.suite.folder.rglob("test*.py"))
            ):
                fix = "Add 'tasks' or 'datasets', or folders with a task.yaml"
                raise UserError(
                    f"this suite has no tasks. {fix} in {shown_path(entry.suite.folder)}.", entry.suite.file
                )

    def _arrange(self, items: list[pytest.Item]) -> Share | None:
        """Ordinary tests first, then cells. Returns this shard's share of them."""
        options, mode = self.resolved.options, self.settings.mode
        entries = {entry.suite.name: entry for entry in self.registry.entries.values()}
        named = set(re.findall(r"[^\s()]+", self._config.getoption("markexpr")))
        held = {
            name: set(entry.suite.settings.held_out) - named if mode.is_plain else set()
            for name, entry in entries.items()
        }
        cells = {item.stash[CELL]: item for item in items if CELL in item.stash}
        keys = [
            key for key in cells if held[key.suite].isdisjoint(entries[key.suite].tasks[key.task].task.tags)
        ]
        keys = whole = order.ordered(keys, options.seed or order.DEFAULT_SEED)
        if options.shard:
            keys = order.shard_of(whole, options.shard)
        chosen = [item for item in items if CELL not in item.stash and mode.is_plain] + [
            cells.pop(key) for key in keys
        ]
        if cells:
            self._config.hook.pytest_deselected(items=list(cells.values()))
        items[:] = chosen
        return Share(len(keys) / len(whole), digest(whole)) if whole and options.shard else None
