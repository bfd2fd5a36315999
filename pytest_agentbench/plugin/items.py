"""A suite's file as a collector, and its cells as items."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_agentbench.gc_pause import gc_frozen
from pytest_agentbench.plugin.state import ASKED_TASKS, ATTEMPT, CELL
from pytest_agentbench.store.records import CellKey
from pytest_agentbench.text import for_terminal, id_text

if TYPE_CHECKING:
    from pytest_agentbench.execution.agent_run import AgentHandle
    from pytest_agentbench.execution.ledger import Ledger
    from pytest_agentbench.jails.protocol import Jail
    from pytest_agentbench.plugin.suite_registry import SuiteEntry
    from pytest_agentbench.suite.arms import Arm
    from pytest_agentbench.suite.loading import PlacedTask
    from pytest_agentbench.suite.tasks import Task


def mark_with_tags(item: pytest.Item, tags: tuple[str, ...]) -> None:
    for tag in tags:
        if f"{tag}: a task's tag" not in item.config.getini("markers"):
            item.config.addinivalue_line("markers", f"{tag}: a task's tag")
        item.add_marker(tag)


def cell(
    request: pytest.FixtureRequest,
    task: Task,
    arm: Arm,
    trial: int,
    workspace: Path,
    jail: Jail,
    ledger: Ledger,
    agent: AgentHandle,
) -> None:
    """The test function of every YAML task."""
    request.node.stash[ATTEMPT].run_task(task, workspace, jail, agent.run)


class _WithTextId(pytest.Item):
    """pytest 9.2 splits an id at `[` only when it is given as text, and `--lf` compares the parts."""

    def __init__(self, name: str, parent: pytest.Collector, **more: Any) -> None:
        more["nodeid"] = f"{parent.nodeid}::{name}"
        super().__init__(name, parent, **more)


class CellItem(pytest.Function, _WithTextId):
    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class SkippedSuite(pytest.Item):
    """Stands for a suite whose tasks could not even be listed."""

    def runtest(self) -> None:
        raise AssertionError("it is always skipped")

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class SuiteFile(pytest.File):
    def __init__(
        self, *, load: Callable[[], tuple[SuiteEntry, list[PlacedTask]] | None], **more: Any
    ) -> None:
        super().__init__(**more)
        self._load = load

    @gc_frozen()
    def collect(self) -> list[pytest.Item]:
        return list(self._items())

    def _items(self) -> Iterator[pytest.Item]:
        if (found := self._load()) is None:
            return
        entry, tasks = found
        if entry.skipped:
            item = SkippedSuite.from_parent(self, name=id_text(entry.suite.name))
            item.add_marker(pytest.mark.skip(reason=for_terminal(entry.skipped)))
            yield item
        asked = [
            task.folder for task in self.config.stash.get(ASKED_TASKS, []) if task.suite == str(self.path)
        ]
        for placed in tasks:
            if asked and not any(map(placed.place.file.is_relative_to, asked)):
                continue
            task = placed.task
            for trial in range(1, entry.trials + 1):
                for arm in entry.arms:
                    made = self.item(CellKey(entry.suite.name, task.id, arm.name, trial))
                    mark_with_tags(made, task.tags)
                    yield made

    def item(self, key: CellKey) -> CellItem:
        made = CellItem.from_parent(self, name=id_text(str(key)), callobj=cell, fixtureinfo=self._fixtures)
        made.fixturenames, made.stash[CELL] = list(made.fixturenames), key
        return made

    @cached_property
    def _fixtures(self) -> Any:
        """Those that a cell takes. They are the same for every cell, and slow to work out."""
        manager: Any = self.config.pluginmanager.get_plugin("funcmanage")
        return manager.getfixtureinfo(CellItem.from_parent(self, name="cell", callobj=cell), cell, None)
