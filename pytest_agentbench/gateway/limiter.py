"""Decides when a request may go to its provider: there must be money, a free slot, and no stop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager, nullcontext

from pytest_agentbench.gateway import prices
from pytest_agentbench.gateway.bounds import BoundedRequest
from pytest_agentbench.gateway.routes import Route
from pytest_agentbench.gateway.session import Session
from pytest_agentbench.llm.apis.request import Refusal
from pytest_agentbench.store.ledger import BudgetLedger, Reservation, Shortfall
from pytest_agentbench.store.records import Trace

_MOST_RESERVED = 10**18  # SQLite's integers end soon after.


class Limiter:
    def __init__(self, ledger: BudgetLedger, on_stop: Callable[[str], None]) -> None:
        self._ledger = ledger
        self._on_stop = on_stop
        self._stopped: str | None = None
        self._slots: dict[tuple[str, int], asyncio.Semaphore] = {}
        self._changed = asyncio.Event()
        self._run_is_spent = False
        self._spent_models: set[str] = set()

    def out_of_money(self, names: Iterable[str]) -> bool:
        return self._run_is_spent or any(name in self._spent_models for name in names)

    def stop(self, sentence: str) -> None:
        if self._stopped is None:
            self._stopped = sentence
            self._wake()
            self._on_stop(sentence)

    def slot(self, route: Route) -> AbstractAsyncContextManager[None]:
        if (limit := route.model.concurrency) is None:
            return nullcontext()
        if (route.name, limit) not in self._slots:
            self._slots[route.name, limit] = asyncio.Semaphore(limit)
        return self._slots[route.name, limit]

    async def reserve(
        self, session: Session, role: str, call: BoundedRequest, trace: Trace, abandoned: Callable[[], bool]
    ) -> Reservation:
        """Waits for as long as the request could still fit once others settle."""
        route, payer = session.grant.routes[role], session.payer(role)
        amount = 0
        if route.price is not None:
            amount = prices.worst_case(
                route.price, call.input_tokens, call.output_tokens, call.provider_calls
            )
        elif (self._ledger.budget, payer.model_cap, payer.cell_cap) != (None, None, None):
            self.stop(f"Model '{route.name}' has no known price, so no budget can hold. Give it a price.")
        if amount > _MOST_RESERVED:
            raise Refusal("the request allows more output than any model gives. Lower its limit.")
        while True:
            if self._stopped is not None:
                raise session.refuse("stopped", self._stopped)
            if session.revoked or abandoned():
                raise Refusal("the request was given up before it was sent.", 499)
            outcome = self._ledger.reserve(payer, amount, trace)
            if isinstance(outcome, Reservation):
                return outcome
            if outcome.lasting:
                raise self._refuse(session, route, amount, outcome)
            await self._changed.wait()

    def settle(self, reservation: Reservation, cost: int | None, trace: Trace) -> None:
        self._ledger.settle(reservation, cost, trace)
        self._wake()

    def hold(self, reservation: Reservation, trace: Trace) -> None:
        self._ledger.hold(reservation, trace)
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed.clear()

    def _refuse(self, session: Session, route: Route, amount: int, shortfall: Shortfall) -> Refusal:
        self._run_is_spent |= shortfall.scope == "run"
        if shortfall.scope == "model":
            self._spent_models.add(route.name)
        detail = (
            f"a request to '{route.name}' could cost {prices.shown(amount)}, and the {shortfall.scope}'s"
            f" budget of {prices.shown(shortfall.cap)} has {prices.shown(shortfall.left)} left."
        )
        return session.refuse("cell_budget" if shortfall.scope == "cell" else "budget", detail)
