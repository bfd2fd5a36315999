"""Starts cells and records their results. There is one, in the controller, however many workers there are.

It owns the journal and the gateway, so one budget and one order hold for all. Workers call it from any thread.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, get_args

from pytest_agentbench.errors import CellFault
from pytest_agentbench.gateway.access import Grant, Replay, SessionStatus
from pytest_agentbench.gateway.routes import secrets_of
from pytest_agentbench.llm.transcript import TranscriptEntry
from pytest_agentbench.run.cell_plan import Chosen
from pytest_agentbench.run.cell_queue import CellQueue
from pytest_agentbench.run.messages import ArmAccess, OpenedRun, Plan, StartedAttempt
from pytest_agentbench.run.run_folder import regradable
from pytest_agentbench.run.schedule import Block, block_of, by_step, cell_seed
from pytest_agentbench.run.steps import is_fixed
from pytest_agentbench.run.stop_rules import CircuitBreaker
from pytest_agentbench.store.evidence import evidence_path
from pytest_agentbench.store.journal import Journal, JournalError
from pytest_agentbench.store.recordings import Recordings, recorded_seed
from pytest_agentbench.store.records import (
    SKIPPED,
    CellKey,
    Fault,
    Outcome,
    Purpose,
    Request,
    Slot,
    Status,
    Work,
)
from pytest_agentbench.store.results import Results, results_of
from pytest_agentbench.text import Redactor

if TYPE_CHECKING:
    from pytest_agentbench.gateway.server import Gateway

GATEWAY_SOCKET = "gateway"
_NO_MONEY = "the budget ran out"
_STALL_SECONDS = 60
"""With no cell running for so long, those that a worker waits for will not come: their worker is gone."""


@dataclass
class _Running:
    key: CellKey
    granted: set[Purpose] = field(default_factory=set)
    reached_model: bool | None = None


class RunProgress(NamedTuple):
    """Cells are those of this session, and money is the whole run's."""

    ended: int
    due: int
    spent: int
    budget: int | None
    passes: Mapping[str, tuple[int, int]]
    """By arm, the cells that passed and those that were graded."""


class Coordinator:
    def __init__(
        self,
        journal: Journal,
        folder: Path,
        scratch: Path,
        plan: Plan,
        baseline: Results | None,
        chosen: Mapping[str, Chosen],
        recordings: Recordings | None,
        *,
        regrade: bool,
    ) -> None:
        self._journal, self._folder, self._scratch = journal, folder, scratch
        self._suites = {suite.info.name: suite for suite in plan.suites}
        self._run = journal.run()
        self._cells = journal.cells()
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._exit = ExitStack()
        self._gateway: Gateway | None = None
        self._running: dict[int, _Running] = {}
        self._ended: dict[CellKey, Outcome] = {}
        self._passes = {arm.name: (0, 0) for suite in plan.suites for arm in suite.info.arms}
        self._halt: Outcome | None = None
        self._stop_reason: str | None = None
        self._regrade, self._recordings = regrade, recordings
        self.on_wait: Callable[[str], None] = lambda _: None
        recorded = journal.suites()
        self._schedules = {name: info.schedule for name, info in recorded.items()}
        slots = defaultdict(Slot, journal.slots())
        statuses = {cell: outcome.status for cell, (_, outcome) in journal.outcomes().items()}
        finished = {cell for cell, status in statuses.items() if status.final}
        self._retried = {cell for cell, status in statuses.items() if status is Status.ERROR}
        self._ungraded = journal.gradable_work(() if regrade else finished)
        if regrade:
            tasks = {
                name: set(regradable(recorded[name], suite.info)) for name, suite in self._suites.items()
            }
            self.waiting = {
                key
                for key in plan.cells
                if self._cells.get(key) in self._ungraded
                and slots[self._cells[key]].needed
                and key.task in tasks[key.suite]
            }
        else:
            finished |= {cell for cell, slot in slots.items() if slot.reused_from and not slot.needed}
            self.waiting = {key for key in self._session_cells(plan) if self._cells[key] not in finished}
        self._queues = {
            name: CellQueue(journal, folder, recorded[name], self.waiting, chosen.get(name, {}), baseline)
            for name in self._suites
            if recorded[name].schedule and not regrade
        }
        self.opened = OpenedRun(
            folder,
            frozenset(plan.cells.keys() - self.waiting),
            frozenset(),
            by_step({key: slots[self._cells[key]] for key in self.waiting}, self._run.seed)
            if self._queues
            else None,
            sum(bool(slot.reused_from and slot.needed) for slot in slots.values()),
        )
        self._started: set[Block] = {
            block_of(key)
            for key in self.opened.leave_out
            if key in self._cells and not slots[self._cells[key]].reused_from
        }
        self._breaker = CircuitBreaker(self._suites, plan.cells)

    def _session_cells(self, plan: Plan) -> list[CellKey]:
        """Those that were collected, and all that a schedule has for the same tasks and arms."""
        pairs = {key[:3] for key in plan.cells if not is_fixed(self._schedules[key.suite])}
        return [key for key in self._cells if key in plan.cells or key[:3] in pairs]

    def admit(self, key: CellKey) -> bool:
        """Whether the cell is needed. It waits for the cells whose results decide that."""
        if (queue := self._queues.get(key.suite)) is None:
            return True
        idle = 0
        with self._changed:
            while (due := queue.is_due(key)) is None:
                idle = 0 if self._changed.wait(1) or self._running else idle + 1
                if self._halt or idle >= _STALL_SECONDS:
                    queue.pause()
            return due

    @property
    def spare(self) -> int:
        """How many of this session's cells are not needed, as far as is known."""
        return sum(queue.spare for queue in self._queues.values())

    def begin(self, key: CellKey) -> StartedAttempt | Outcome:
        """An outcome means that the cell must not run: it has run already, or the run is stopping."""
        with self._lock:
            if key in self._ended:
                return self._ended[key]
            cell = self._cells[key]
            if cell in self._ungraded and not self._halt:
                attempt, work = self._ungraded.pop(cell)
                self._running[attempt] = _Running(key)
                return StartedAttempt(attempt, work=work, seed=self._seed(key))
            if refusal := self._refusal(key):
                return self._record(key, None, refusal)
            try:
                attempt = self._journal.begin(cell)
            except JournalError as error:
                return self._unwritable(error)
            self._started.add(block_of(key))
            self._running[attempt] = _Running(key)
            keys = self._grant(attempt, self._suites[key.suite].access.get(key.arm))
            return StartedAttempt(attempt, keys, seed=self._seed(key))

    def let_in(self, attempt: int, has_waited: bool) -> bool:
        return self._halt is not None or self._gateway is None or self._gateway.let_in(attempt, has_waited)

    def status(self, attempt: int) -> SessionStatus:
        return self._gateway.status(attempt) if self._gateway else SessionStatus()

    def take_transcript(self, attempt: int) -> list[TranscriptEntry]:
        return self._gateway.take_transcript(attempt) if self._gateway else []

    def offered_tools(self, attempt: int) -> list[str]:
        return self._gateway.offered_tools(attempt) if self._gateway else []

    def grant(self, attempt: int, purpose: Purpose) -> dict[str, str]:
        """Keys for the attempt's judges or simulated user, by model."""
        with self._lock:
            if (running := self._running.get(attempt)) is None:
                return {}
            return self._grant(attempt, ArmAccess(self._suites[running.key.suite].side_routes), purpose)

    def revoke(self, attempt: int, purpose: Purpose = "agent") -> Fault | None:
        """Ends the attempt's access to models. A fault that the gateway saw overrides what the agent did."""
        running = self._running.get(attempt)
        if not (running and purpose in running.granted and self._gateway):
            return None
        running.granted.discard(purpose)
        verdict = self._gateway.revoke(attempt, purpose)
        if purpose == "agent":
            running.reached_model = verdict.reached_model
        return verdict.fault

    def save_work(self, attempt: int, work: Work) -> None:
        try:
            if attempt in self._running:
                self._journal.save_work(attempt, work)
        except JournalError as error:
            raise CellFault("cancelled", self._unwritable(error).detail) from None

    def finish(self, attempt: int, outcome: Outcome) -> Outcome:
        """Returns the outcome that counts, once it is on disk."""
        if (running := self._running.get(attempt)) is None:
            return Outcome.of("cancelled", "the run had given this cell up")
        reached = None if self._cells[running.key] in self._retried else running.reached_model
        self._revoke_all(attempt)
        with self._lock:
            if self._running.pop(attempt, None) is None:
                return self._ended.get(running.key, outcome)
            if outcome.reason == "budget" and self._stop_reason in (None, _NO_MONEY):
                self._stop_reason = f"{_NO_MONEY}: {outcome.detail}"
            if why := self._breaker.note(running.key, outcome, reached):
                self.stop(why, "breaker")
            return self._record(running.key, attempt, outcome)

    def abandon(self, key: CellKey, why: str, *, again: bool = False) -> Outcome:
        """For a cell whose worker is gone. With `again`, it may begin once more in this session."""
        for attempt, running in list(self._running.items()):
            if running.key == key and again:
                self._revoke_all(attempt)
                self._running.pop(attempt, None)
                self._ungraded |= self._journal.gradable_work(only=attempt)
            elif running.key == key:
                self.finish(attempt, Outcome.of("cancelled", why))
        with self._lock:
            lost = Outcome.of("cancelled", why)
            return self._ended.get(key) or (lost if again else self._record(key, None, lost))

    def has_ended(self, key: CellKey) -> bool:
        return key in self._ended

    def skip(self, key: CellKey, why: str) -> Outcome:
        with self._lock:
            return self._ended.get(key) or self._record(key, None, Outcome.of("stopped", SKIPPED + why))

    def requests(self, attempt: int) -> list[Request]:
        return [request for request in self._journal.requests(attempt) if request.trace.purpose == "agent"]

    def recall(self, key: CellKey, name: str) -> str | None:
        return self._journal.recall(self._cells[key], name)

    def remember(self, key: CellKey, name: str, value: str) -> None:
        self._journal.remember(self._cells[key], name, value)

    def stop(self, why: str, reason: str = "stopped") -> None:
        """Takes no lock: the gateway calls it while others wait for the gateway."""
        if self._halt is None:
            self._halt, self._stop_reason = Outcome.of(reason, why), why

    def progress(self) -> RunProgress:
        spent = self._journal.spent()
        with self._lock:
            return RunProgress(
                len(self._ended), len(self.waiting) - self.spare, spent, self._run.budget, dict(self._passes)
            )

    def close(self, why: str) -> Results:
        """`why` is the reason to give if cells are left."""
        if len(self._ended) < len(self.waiting) - self.spare:
            self.stop(why)
        for running in list(self._running.values()):
            self.abandon(running.key, why, again=self._regrade)
        self._exit.close()
        if self._stop_reason and not self._regrade:
            with suppress(JournalError):
                self._journal.save_run(replace(self._journal.run(), stop_reason=self._stop_reason))
        results = results_of(self._journal, self._folder)
        return replace(
            results, run=replace(results.run, stop_reason=results.run.stop_reason or self._stop_reason)
        )

    def _revoke_all(self, attempt: int) -> None:
        for purpose in get_args(Purpose):
            self.revoke(attempt, purpose)

    def _refusal(self, key: CellKey) -> Outcome | None:
        if self._halt or block_of(key) in self._started:
            return self._halt
        models = [route.name for route in self._suites[key.suite].routes]
        if models and self._gateway and self._gateway.out_of_money(models):
            self._stop_reason = self._stop_reason or _NO_MONEY
            return Outcome.of("budget", _NO_MONEY)
        return None

    def _record(self, key: CellKey, attempt: int | None, outcome: Outcome) -> Outcome:
        try:
            if attempt is not None or not self._regrade:
                self._journal.finish(self._cells[key], attempt, outcome)
        except JournalError as error:
            outcome = self._unwritable(error)
        self._ended[key] = outcome
        if outcome.status in (Status.PASSED, Status.FAILED):
            passed, graded = self._passes[key.arm]
            self._passes[key.arm] = passed + (outcome.status is Status.PASSED), graded + 1
        if queue := self._queues.get(key.suite):
            if self._halt:
                queue.pause()
            try:
                queue.note(key, outcome)
            except (JournalError, OSError) as error:
                self._unwritable(error)
            self._changed.notify_all()
        return outcome

    def _unwritable(self, error: Exception) -> Outcome:
        why = f"the journal could not be written ({error}). Make room, then pass --resume"
        self.stop(why)
        return Outcome.of("stopped", why)

    def _seed(self, key: CellKey) -> int:
        replay = self._replay(key)
        if replay and replay.files and (seed := recorded_seed(replay.files[0])) is not None:
            return seed
        return cell_seed(self._run.seed, key, self._schedules[key.suite])

    def _replay(self, key: CellKey) -> Replay | None:
        if self._recordings is None:
            return None
        suite = self._suites[key.suite]
        fingerprint = next(arm.hash for arm in suite.info.arms if arm.name == key.arm)
        return Replay(
            self._recordings.files(key, fingerprint), (*suite.access[key.arm].varies, *suite.varies)
        )

    def _grant(self, attempt: int, access: ArmAccess | None, purpose: Purpose = "agent") -> dict[str, str]:
        """Gateway keys by role, for any attempt that has not finished. They hold until `revoke` or `finish`."""
        if not (access and access.routes):
            return {}
        from pytest_agentbench.gateway.server import Gateway

        if self._gateway is None:
            routes = [route for suite in self._suites.values() for route in suite.routes]
            redactor = Redactor(secrets_of(route.model for route in routes))
            gateway = Gateway(
                self._journal,
                budget=self._run.budget,
                socket_path=self._scratch / GATEWAY_SOCKET,
                redactor=redactor,
                on_stop=self.stop,
                on_wait=lambda sentence: self.on_wait(sentence),
            )
            self._gateway = self._exit.enter_context(gateway)
        running = self._running[attempt]
        running.granted.add(purpose)
        key = running.key
        evidence = self._folder / evidence_path(key, attempt)
        seed = self._seed(key)
        limits = (access.budget, access.max_requests, access.secrets)
        return self._gateway.grant(
            Grant(attempt, key, seed, access.routes, evidence, *limits, purpose, self._replay(key))
        )
