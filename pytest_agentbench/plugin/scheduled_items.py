"""Runs the cells of a schedule, which are known only as results come in. Each gets its item once it is chosen."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import Any

import pytest

from pytest_agentbench.plugin import marked_tests
from pytest_agentbench.plugin.items import SuiteFile
from pytest_agentbench.plugin.state import CELL
from pytest_agentbench.plugin.xdist import workers
from pytest_agentbench.store.records import CellKey


class CellItems:
    """The collected cells' items, and an item for any further arm or trial of their tasks."""

    def __init__(self, collected: Iterable[pytest.Item]) -> None:
        self._own = {item.stash[CELL]: item for item in collected if CELL in item.stash}
        self._of_task = {key[:2]: item for key, item in self._own.items()}
        self._made: dict[CellKey, pytest.Item] = {}

    def __getitem__(self, key: CellKey) -> pytest.Item:
        like = self._of_task[key[:2]]
        if key in self._own:
            return self._own[key]
        if isinstance(like.parent, SuiteFile):
            self._made[key] = like.parent.item(key)
        elif key not in self._made and isinstance(like, pytest.Function):
            made = marked_tests.further_items(like, key.arm, key.trial)
            self._made |= {key._replace(task=task): item for task, item in made.items()}
        item = self._made.pop(key)
        item.own_markers[:] = like.own_markers  # Its tags, and what plugins have added since collection.
        item.stash[CELL] = key
        return item


class ScheduleRunner:
    """When pytest comes to the first collected cell, this runs cells until the schedule has no more.

    The other collected cells are then passed over, with no report.
    """

    def __init__(
        self, items: CellItems, next_cell: Callable[[str], CellKey | None], more: Callable[[], bool]
    ) -> None:
        self._items, self._next_cell, self._more = items, next_cell, more
        self._running: pytest.Item | None = None
        self._is_over = False

    # Outermost, so that no plugin's timeout counts the other cells.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        if CELL in item.stash and not self._running:
            with workers.standing_in_for(item) as stand_in:
                last = item if self._is_over else self._run_cells(item, stand_in)
                _tear_down(last, nextitem)
        return (yield)

    @pytest.hookimpl(tryfirst=True, specname="pytest_runtest_protocol")
    def pytest_runtest_protocol_of_collected(self, item: pytest.Item) -> bool | None:
        return True if CELL in item.stash and not self._running else None

    def _run_cells(self, last: pytest.Item, stand_in: Callable[[pytest.Item], None]) -> pytest.Item:
        session, worker = last.session, workers.name_of(last.config)
        while not (session.shouldfail or session.shouldstop):
            if (key := self._next_cell(worker)) is None:
                if self._more():
                    continue
                break
            item = self._running = self._items[key]
            try:
                _tear_down(last, item)
                stand_in(last := item)
                # The next cell is not known yet. Naming the parent keeps the fixtures that it may share.
                item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)
            finally:
                self._running = None
        self._is_over = True
        return last


def _tear_down(item: pytest.Item, following: pytest.Item | None) -> None:
    """Ends the fixtures that `following` does not share."""
    runner: Any = item.config.pluginmanager.get_plugin("runner")
    call = pytest.CallInfo.from_call(
        partial(runner.pytest_runtest_teardown, item, following), "teardown", KeyboardInterrupt
    )
    if call.excinfo:
        item.ihook.pytest_runtest_logreport(report=pytest.TestReport.from_item_and_call(item, call))
