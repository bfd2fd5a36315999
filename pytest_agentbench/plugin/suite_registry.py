"""The suites that a session has met, each with the arms and trials chosen for it."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from pytest_agentbench.agents.protocol import Agent
from pytest_agentbench.errors import Unavailable, UserError, shown_path, suggest
from pytest_agentbench.plugin.settings import Settings
from pytest_agentbench.run.messages import ResolvedOptions
from pytest_agentbench.suite.arms import KIND_KEYS, Arm
from pytest_agentbench.suite.discovery import SUITE_FILE
from pytest_agentbench.suite.loading import PlacedTask, TaskLoader
from pytest_agentbench.suite.suites import MAX_CELLS, Suite
from pytest_agentbench.text import count

_AGENT_KEYS = ("system", "tools", "max_context", "program", "args", "mcp")


@dataclass
class SuiteEntry:
    suite: Suite
    arms: list[Arm]
    """Empty for a suite that is left out."""
    trials: int
    loader: TaskLoader
    tasks: dict[str, PlacedTask] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    """The code of its Python tasks."""
    skipped: str | None = None

    def add(self, placed: PlacedTask) -> None:
        first = self.tasks.setdefault(placed.task.id, placed)
        if first.place != placed.place:
            raise placed.clash_with(first)


class SuiteRegistry:
    def __init__(self, config: pytest.Config, settings: Settings, resolved: ResolvedOptions) -> None:
        self._config = config
        self.settings = settings
        self.resolved = resolved
        self.entries: dict[Path, SuiteEntry] = {}
        self._cells = 0

    def kinds(self, what: str) -> Mapping[str, Any]:
        return dict(ChainMap(*getattr(self._config.hook, f"pytest_agentbench_{what}")()))

    def entry(self, file: Path, suite: Suite) -> SuiteEntry:
        if file not in self.entries:
            mode, resolved = self.settings.mode, self.resolved
            suite = mode.suite(suite)
            if file.name != SUITE_FILE:
                raise UserError(f"a suite's file is named {SUITE_FILE}. Rename it.", file)
            for other in self.entries.values():
                if other.suite.name == suite.name:
                    where = shown_path(other.suite.file)
                    raise suite.place("name").error(
                        f"{where} is named '{suite.name}' too. Give one another 'name'."
                    )
            trials = mode.trials(suite, self.settings.trials, resolved)
            loader = TaskLoader(suite, self.kinds("checks"), self.kinds("formats"))
            for arm in suite.arms.values():
                self.agent_kind(suite, arm)
            self.entries[file] = SuiteEntry(
                suite, mode.arms(suite, self.settings.arms, resolved), trials, loader
            )
        return self.entries[file]

    def load_tasks(self, entry: SuiteEntry) -> list[PlacedTask]:
        try:
            tasks = entry.loader.tasks()
        except Unavailable as lack:
            entry.skipped = str(lack)
            return []
        self.count_cells(entry, len(tasks))
        for placed in tasks:
            entry.add(placed)
        return tasks

    def count_cells(self, entry: SuiteEntry, tasks: int) -> None:
        """Refuses too many before an item is made for each."""
        self._cells += tasks * len(entry.arms) * entry.trials
        if self._cells > MAX_CELLS:
            shape = (
                f"{count(tasks, 'task')}, {count(len(entry.arms), 'arm')} and {count(entry.trials, 'trial')}"
            )
            raise entry.suite.place("trials").error(
                f"with {shape} here, the run has {self._cells:,} cells, and the limit is {MAX_CELLS:,}."
                " Lower the trials, choose fewer arms, or give a dataset a 'limit'."
            )

    def agent_kind(self, suite: Suite, arm: Arm) -> type[Agent]:
        kinds = self.kinds("agents")
        named = [name for name in kinds if name not in KIND_KEYS]
        if arm.agent is not None and arm.agent not in named:
            raise arm.place.error(
                f"arm '{arm.name}' has the unknown agent '{arm.agent}'. {suggest(arm.agent, named)}"
            )
        kind: type[Agent] = kinds[arm.kind]
        for key in _AGENT_KEYS:
            if getattr(arm, key) and key not in kind.keys:
                raise arm.place.error(
                    f"arm '{arm.name}': a '{arm.kind}' agent cannot honour '{key}'. Remove it."
                )
        for name in arm.roles.values():
            suite.model(name, arm.place)
        return kind

    def require_model(self, suite: Suite, arm: Arm) -> None:
        """Raises `UserError` if the arm's agent needs a model, and the arm has none."""
        if self.agent_kind(suite, arm).needs_model and not arm.model:
            raise arm.place.error(
                f"arm '{arm.name}' needs a model. Add 'model', or run it as {arm.name}@MODEL."
            )
