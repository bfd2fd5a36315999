"""Lets a scheduled suite's cells in step by step, and keeps the scheduler's decisions in the journal."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from pytest_agentbench.run.cell_plan import Chosen
from pytest_agentbench.run.scheduler import Block, Scheduler
from pytest_agentbench.store.history import copy_cell
from pytest_agentbench.store.journal import Journal
from pytest_agentbench.store.records import CellKey, Outcome, Slot, SuiteInfo
from pytest_agentbench.store.results import Results, cells_of


class CellQueue:
    """The coordinator's lock guards it."""

    def __init__(
        self,
        journal: Journal,
        folder: Path,
        suite: SuiteInfo,
        waiting: Collection[CellKey],
        chosen: Chosen,
        baseline: Results | None,
    ) -> None:
        """`waiting` has this session's cells, needed or not."""
        self._journal, self._folder, self._chosen, self._run = journal, folder, chosen, journal.run()
        self._ids, slots = (
            {key: cell for key, cell in journal.cells().items() if key.suite == suite.name},
            journal.slots(),
        )
        own = {key: slots.get(cell, Slot()) for key, cell in self._ids.items()}
        self._scheduler = Scheduler(self._run, suite, own, baseline, chosen)
        self._waiting = {key for key in waiting if key.suite == suite.name}
        self._due: dict[int, set[CellKey]] = defaultdict(set)
        for key in self._waiting:
            if own[key].needed:
                self._due[own[key].step].add(key)
        self.spare = len(self._waiting) - sum(map(len, self._due.values()))
        """Cells of this session that nothing has asked for."""
        self._has_news, self._is_over = True, False
        self._advance()

    def is_due(self, key: CellKey) -> bool | None:
        """None until its step has come."""
        step = self._scheduler.slots[key].step
        return key in self._due[step] if self._is_over or step <= self._scheduler.step else None

    def note(self, key: CellKey, outcome: Outcome) -> None:
        self._due[self._scheduler.slots[key].step].discard(key)
        self._has_news = True
        if outcome.reason == "budget":
            self.pause()
        self._advance()

    def pause(self) -> None:
        """Chooses no more in this session. A resume goes on from here."""
        self._is_over = True

    def _advance(self) -> None:
        scheduler, journal = self._scheduler, self._journal
        while not (self._is_over or self._due[scheduler.step]):
            if self._has_news:
                self._has_news = False
                for cell in cells_of(journal, in_progress=False):
                    if cell.key in self._ids:
                        scheduler.observe(cell)
            block = scheduler.next_block(
                None if self._run.budget is None else self._run.budget - journal.spent()
            )
            with journal.transaction():
                self._write(block or Block())
                journal.save_suite(scheduler.suite)
            self._is_over = block is None

    def _write(self, block: Block) -> None:
        scheduler, journal = self._scheduler, self._journal
        journal.plan_slots({key: scheduler.slots[key] for key in (*block.wanted, *block.withdrawn)})
        if scheduler.suite.schedule and scheduler.suite.schedule.drift:
            self._chosen.clear()
        for key in block.wanted:
            if earlier := self._chosen.get((scheduler.step, (key.task, key.arm))):
                rows, self._has_news = earlier.pop(0), True
                journal.plan_slots({key: scheduler.slots[key]._replace(reused_from=rows.cell.origin)})
                copy_cell(rows, journal, self._folder, key, self._ids[key])
            elif key in self._waiting:
                self._due[scheduler.step].add(key)
                self.spare -= 1
        if (last := scheduler.suite.settled_after) and not scheduler.suite.uneven:
            settled = Outcome.of("stopped", f"the comparison was settled after trial {last}")
            for due in self._due.values():
                for key in [key for key in due if key.trial > last]:
                    journal.finish(self._ids[key], None, settled)
                    due.remove(key)
                    self.spare += 1
