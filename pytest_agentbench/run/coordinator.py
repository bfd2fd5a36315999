"""Starts cells and records their results. There is one, in the controller, however many workers there are.

It owns the journal and the gateway, so one budget and one order hold for all. Workers call it from any thread.
"""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pytest_agentbench.errors import CellFault
from pytest_agentbench.run.due import Due
from pytest_agentbench.run.halt import Halt
from pytest_agentbench.run.handout import Handout
from pytest_agentbench.run.messages import Plan, StartedAttempt, SuitePlan
from pytest_agentbench.run.model_sessions import ModelSessions
from pytest_agentbench.run.order import block_of, cell_seed
from pytest_agentbench.run.stop_rules import CircuitBreaker
from pytest_agentbench.store.journal import Journal, JournalError
from pytest_agentbench.store.recordings import Recordings
from pytest_agentbench.store.records import RUNS_AGAIN, SKIPPED, CellKey, Outcome, Status, Work
from pytest_agentbench.store.results import Results, results_of

_MOST_ATTEMPTS = 6
"""Of a cell whose replies we cut. Our limit grows fourfold each time, so this is past any model's."""


class RunProgress(NamedTuple):
    """Cells are those of this session, and money is the whole run's."""

    ended: int
    due: int
    spent: int
    budget: int | None
    graded: Mapping[tuple[str, Status], int]
    """How many cells of each arm ended in each way."""


class Coordinator:
    def __init__(self, journal: Journal, folder: Path, scratch: Path, recordings: Recordings | None) -> None:
        self._journal, self._folder, self._run, self._lock = journal, folder, journal.run(), threading.RLock()
        self.halt, self.handout = Halt(), Handout(self._lock)
        self.models = ModelSessions(journal, folder, scratch, recordings, self.halt)
        self._suites: dict[str, SuitePlan] = {}
        self._running: dict[int, CellKey] = {}
        self._given_up = Counter[CellKey]()
        self.ended: dict[CellKey, Outcome] = {}

    def take_on(self, plan: Plan, due: Due) -> None:
        """Makes ready for the cells of a plan that is in the journal. A later plan adds to an earlier one."""
        with self._lock:
            recorded, self._ids, slots = self._journal.suites(), self._journal.cells(), self._journal.slots()
            for suite in plan.suites:
                self._suites[suite.info.name] = replace(suite, info=recorded[suite.info.name])
                self.models.hide_keys_of(suite)
            reused = {cell for cell, slot in slots.items() if slot.reused_from}
            self._due, self._breaker = due, CircuitBreaker(self._suites, plan.cells)
            self._begun = {
                block_of(key) for key in plan.cells.keys() - due.cells if self._ids.get(key) not in reused
            }
            self.ended = {key: outcome for key, outcome in self.ended.items() if key not in due.cells}
            self.halt.lift_breaker()

    def begin(self, key: CellKey) -> StartedAttempt | Outcome:
        """Returns an outcome if the cell must not run: it has run already, or the run is stopping."""
        with self._lock:
            suite, work = self._suites[key.suite], None
            if key in self.ended:
                return self.ended[key]
            if key in self._due.work and not self.halt.outcome:
                attempt, work = self._due.work.pop(key)
            elif refusal := self._refusal(key):
                return self._record(key, None, refusal)
            else:
                try:
                    attempt = self._journal.begin(self._id(key))
                except JournalError as error:
                    return self.halt.unwritable(error)
                self._begun.add(block_of(key))
            self._running[attempt] = key
            seed = self.models.open(attempt, key, suite, cell_seed(self._run.seed, key, suite.info.schedule))
            return StartedAttempt(attempt, {} if work else self.models.grant(attempt, "agent"), work, seed)

    def save_work(self, attempt: int, work: Work) -> None:
        try:
            if attempt in self._running:
                self._journal.save_work(attempt, work)
        except JournalError as error:
            raise CellFault("cancelled", self.halt.unwritable(error).detail) from None

    def finish(self, attempt: int, outcome: Outcome) -> Outcome:
        """Returns the outcome that counts, once it is on disk, or one that says that the cell must begin again."""
        if (key := self._running.get(attempt)) is None:
            return Outcome.of("cancelled", "the run had given this cell up")
        session = self.models.end(attempt)
        reached = session.reached_model if session else None
        with self._lock:
            if self._running.pop(attempt, None) is None:
                return self.ended.get(key, outcome)
            if session and session.runs_again and not (outcome.status.final or self.halt.outcome):
                self._given_up[key] += 1
                if self._given_up[key] < _MOST_ATTEMPTS:
                    return Outcome.of("stopped", RUNS_AGAIN)
            if outcome.reason == "budget":
                self.halt.no_money(outcome.detail)
            if why := self._breaker.note(key, outcome, None if key in self._due.retried else reached):
                self.halt.stop(why, "breaker")
            return self._record(key, attempt, outcome)

    def abandon(self, key: CellKey, why: str, *, again: bool = False) -> Outcome:
        """Ends a cell whose worker is gone. With `again`, it may begin once more in this session."""
        lost = Outcome.of("cancelled", why)
        for attempt in [attempt for attempt, running in list(self._running.items()) if running == key]:
            if again:
                self.models.end(attempt)
                self._running.pop(attempt, None)
                self._due.work.update(
                    (key, work) for work in self._journal.gradable_work(only=attempt).values()
                )
            else:
                self.finish(attempt, lost)
        with self._lock:
            if again:
                self.handout.put_back(key)
            return self.ended.get(key) or (lost if again else self._record(key, None, lost))

    def skip(self, key: CellKey, why: str) -> Outcome:
        with self._lock:
            return self.ended.get(key) or self._record(key, None, Outcome.of("stopped", SKIPPED + why))

    def recall(self, key: CellKey, name: str) -> str | None:
        return self._journal.recall(self._id(key), name)

    def remember(self, key: CellKey, name: str, value: str) -> None:
        self._journal.remember(self._id(key), name, value)

    def progress(self) -> RunProgress:
        spent = self._journal.spent()
        with self._lock:
            graded = Counter((key.arm, outcome.status) for key, outcome in self.ended.items())
            due = self.handout.size if self.handout.queues else len(self._due.cells)
            return RunProgress(len(self.ended), due, spent, self._run.budget, graded)

    def close(self, why: str) -> Results:
        """`why` is the reason to give if cells are left."""
        self.handout.close()
        if (now := self.progress()).ended < now.due and not self.handout.is_done:
            self.halt.stop(why)
        for key in list(self._running.values()):
            self.abandon(key, why, again=not self._due.runs_agents)
        self.models.close()
        if self.halt.reason and self._due.runs_agents:
            with suppress(JournalError):
                self._journal.save_run(replace(self._journal.run(), stop_reason=self.halt.reason))
        results = results_of(self._journal, self._folder)
        return replace(
            results, run=replace(results.run, stop_reason=results.run.stop_reason or self.halt.reason)
        )

    def _id(self, key: CellKey) -> int:
        if key not in self._ids:  # A schedule has added it.
            self._ids = self._journal.cells()
        return self._ids[key]

    def _refusal(self, key: CellKey) -> Outcome | None:
        """A block that has begun is finished even if money is short, so that its pairs are whole."""
        if (
            not self.halt.outcome
            and block_of(key) not in self._begun
            and self.models.out_of_money(self._suites[key.suite])
        ):
            return self.halt.no_money()
        return self.halt.outcome

    def _record(self, key: CellKey, attempt: int | None, outcome: Outcome) -> Outcome:
        if outcome.status.final:
            outcome = replace(outcome, graded_by=self._suites[key.suite].info.tasks[key.task].grading)
        try:
            if attempt is not None or self._due.runs_agents:
                self._journal.finish(self._id(key), attempt, outcome)
        except JournalError as error:
            outcome = self.halt.unwritable(error)
        self.ended[key] = outcome
        try:
            self.handout.note(key, outcome, pause=bool(self.halt.outcome))
        except (JournalError, OSError) as error:
            self.halt.unwritable(error)
        return outcome
