"""The cells of one suite that are due, where they are chosen as the run goes on."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection

from pytest_agentbench.run.order import in_turns
from pytest_agentbench.scheduling.protocol import Progress
from pytest_agentbench.scheduling.scheduler import decide
from pytest_agentbench.store.journal import Journal
from pytest_agentbench.store.records import CellKey, Outcome, Slot, SuiteInfo
from pytest_agentbench.store.results import Results, cells_of


class CellQueue:
    """The coordinator's lock guards it."""

    def __init__(self) -> None:
        self._due: deque[CellKey] = deque()
        self._out: set[CellKey] = set()
        self.size = 0
        """The cells that this session has been asked for so far."""

    @property
    def is_over(self) -> bool:
        return not (self._due or self._out)

    def add(self, keys: Collection[CellKey]) -> None:
        self._due += keys
        self.size += len(keys)

    def take(self) -> CellKey | None:
        """Returns a cell to run, or None if none is due now."""
        if not self._due:
            return None
        self._out.add(key := self._due.popleft())
        return key

    def put_back(self, key: CellKey) -> None:
        if key in self._out:
            self._out.remove(key)
            self._due.appendleft(key)

    def note(self, key: CellKey, *, pause: bool) -> None:
        """Takes note that a cell has ended. With `pause`, no more are to be chosen in this session."""
        self._out.discard(key)


class ScheduleQueue(CellQueue):
    """When all of its cells have ended, it asks the scheduler for more."""

    def __init__(
        self, journal: Journal, suite: SuiteInfo, collected: Collection[CellKey], baseline: Results | None
    ) -> None:
        """`collected` are the cells that pytest has items for. Further trials of their pairs can run too."""
        super().__init__()
        assert suite.schedule is not None
        self._journal, self._suite, self._baseline, self._run = journal, suite, baseline, journal.run()
        same_as = suite.schedule.same_as
        self._pairs = {
            (key.task, same_as.get(key.arm, key.arm)) for key in collected if key.suite == suite.name
        }
        self._is_paused = False
        ids, slots = journal.cells(), journal.slots()
        unfinished = [
            cell.key
            for cell in cells_of(journal, in_progress=False)
            if cell.key.suite == suite.name and not cell.outcome.status.final
        ]
        self._later = {key for key in unfinished if slots.get(ids[key], Slot()).step > suite.schedule.step}
        self._add([key for key in unfinished if key not in self._later])
        self._advance()

    def note(self, key: CellKey, *, pause: bool) -> None:
        super().note(key, pause=pause)
        self._is_paused |= pause
        self._advance()

    def _add(self, keys: Collection[CellKey]) -> None:
        own = [key for key in keys if (key.task, key.arm) in self._pairs]
        self._is_paused |= len(own) < len(
            keys
        )  # The next step would lack the results of the deselected ones.
        self.add(in_turns(own, self._run.seed))

    def _advance(self) -> None:
        if self._is_paused or not self.is_over:
            return
        journal, name = self._journal, self._suite.name
        ids = {key: cell for key, cell in journal.cells().items() if key.suite == name}
        cells = [
            cell
            for cell in cells_of(journal, in_progress=False)
            if cell.key in ids and cell.key not in self._later
        ]
        money = None if self._run.budget is None else self._run.budget - journal.spent()
        decision = decide(Progress(self._run, self._suite, cells, self._baseline, money, self._later), ids)
        slots = journal.slots()
        aside = {key: slots.get(ids[key], Slot())._replace(role="screen") for key in decision.set_aside}
        self._later -= decision.cells.keys()
        with journal.transaction():
            journal.plan_slots(
                aside | {key: decision.cells[key] for key in in_turns(decision.cells, self._run.seed)}
            )
            journal.save_suite(decision.suite)
            for key in sorted(self._later) if (last := decision.suite.settled_after) else ():
                journal.finish(
                    ids[key], None, Outcome.of("stopped", f"the comparison was settled after trial {last}")
                )
        self._suite = decision.suite
        self._add(decision.cells)
