"""The run's money, in nano-dollars: what is spent, what is reserved, and what still fits under each cap."""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from pytest_agentbench.store.journal import Journal, encode
from pytest_agentbench.store.records import Trace

Scope = Literal["run", "model"]


@dataclass(frozen=True, slots=True)
class Payer:
    """Whom a request is charged to, and their caps."""

    attempt: int
    model: str
    role: str = "model"
    model_cap: int | None = None


@dataclass(frozen=True, slots=True)
class Reservation:
    id: int
    payer: Payer
    amount: int


@dataclass(frozen=True, slots=True)
class Room:
    """What is left under the tightest of a payer's caps."""

    scope: Scope
    cap: int
    at_best: int
    """If every open request turned out to be free."""
    now: int


@dataclass(slots=True)
class _Account:
    spent: int = 0
    """Settled costs and held reservations."""
    open: int = 0


class BudgetLedger:
    """Each change is in the journal before it counts. A journal has one ledger at a time."""

    def __init__(self, journal: Journal, budget: int | None) -> None:
        self.budget = budget
        self._journal = journal
        self._lock = threading.Lock()
        self._accounts: defaultdict[tuple[Scope, object], _Account] = defaultdict(_Account)
        self._open: set[int] = set()
        # A run that died may have sent these, and nobody is left to read what they cost.
        journal.write("UPDATE requests SET state = 'held' WHERE state = 'open'")
        spending = "sum(CASE state WHEN 'held' THEN reserved ELSE coalesce(cost, 0) END)"
        query = f"SELECT attempt, model, {spending} FROM requests WHERE NOT reused GROUP BY attempt, model"
        for attempt, model, spent in journal.rows(query):
            for _, account, _ in self._accounts_of(Payer(attempt, model)):
                account.spent += spent

    def room(self, payer: Payer) -> Room | None:
        """None if there is no cap."""
        capped = [
            (scope, account, cap) for scope, account, cap in self._accounts_of(payer) if cap is not None
        ]
        if not capped:
            return None
        scope, account, cap = min(capped, key=lambda each: each[2] - each[1].spent)
        now = min(cap - account.spent - account.open for _, account, cap in capped)
        return Room(scope, cap, max(cap - account.spent, 0), max(now, 0))

    def reserve(
        self, payer: Payer, amount: int, trace: Trace, *, durable: bool = False
    ) -> Reservation | None:
        """Sets `amount` aside if it fits under every cap. Checking and reserving are one step.

        A `durable` reservation outlasts a power cut. Its settlement may not, and it is then held.
        """
        with self._lock:
            if (room := self.room(payer)) and amount > room.now:
                return None
            row = (self._journal.write if durable else self._journal.write_unsynced)(
                "INSERT INTO requests (attempt, model, role, state, reserved, started, trace)"
                " VALUES (?, ?, ?, 'open', ?, ?, ?)",
                *(payer.attempt, payer.model, payer.role, amount, time.time(), encode(trace)),
            )
            self._open.add(row)
            for _, account, _ in self._accounts_of(payer):
                account.open += amount
            return Reservation(row, payer, amount)

    def settle(self, reservation: Reservation, cost: int | None, trace: Trace) -> None:
        """Records the real cost, even above the reservation. None is for a model with no known price."""
        self._close(reservation, "settled", cost, trace)

    def hold(self, reservation: Reservation, trace: Trace) -> None:
        """Counts the whole reservation as spent, since the real cost cannot be known."""
        self._close(reservation, "held", None, trace)

    def write_off(self, attempt: int) -> None:
        """Takes the attempt's requests out of its arm's figures. They stay in the run's spending."""
        lost = "UPDATE requests SET trace = json_set(trace, '$.lost', json('true')) WHERE attempt = ?"
        self._journal.write(lost, attempt)

    def longest_replies(self) -> dict[str, int]:
        """Returns, by model, the most output tokens of any reply so far."""
        longest = "max(json_extract(trace, '$.tokens.output'))"
        rows = self._journal.rows(f"SELECT model, {longest} FROM requests GROUP BY model")
        return {model: tokens or 0 for model, tokens in rows}

    def _close(self, reservation: Reservation, state: str, cost: int | None, trace: Trace) -> None:
        with self._lock:
            if reservation.id not in self._open:
                raise ValueError(f"request {reservation.id} is not open")
            statement = "UPDATE requests SET state = ?, cost = ?, trace = ? WHERE id = ?"
            self._journal.write_unsynced(statement, state, cost, encode(trace), reservation.id)
            self._open.remove(reservation.id)
            for _, account, _ in self._accounts_of(reservation.payer):
                account.open -= reservation.amount
                account.spent += reservation.amount if state == "held" else cost or 0

    def _accounts_of(self, payer: Payer) -> list[tuple[Scope, _Account, int | None]]:
        return [
            ("model", self._accounts["model", payer.model], payer.model_cap),
            ("run", self._accounts["run", None], self.budget),
        ]
