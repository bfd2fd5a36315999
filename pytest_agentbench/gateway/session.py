"""One attempt's use of the gateway: its limits, its faults and its records."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import httpx2

from pytest_agentbench.errors import suggest
from pytest_agentbench.gateway.access import Grant, SessionResult, SessionStatus
from pytest_agentbench.gateway.faults import FATAL, Cause, Failure
from pytest_agentbench.gateway.prices import nano, shown
from pytest_agentbench.gateway.recorder import Recorder
from pytest_agentbench.gateway.recording import Recording
from pytest_agentbench.gateway.request_log import RequestLog
from pytest_agentbench.gateway.routes import Route
from pytest_agentbench.gateway.waits import WaitLog
from pytest_agentbench.llm.apis.api import Target
from pytest_agentbench.llm.apis.request import Refusal
from pytest_agentbench.llm.json_values import Object
from pytest_agentbench.redaction import Redactor
from pytest_agentbench.store.ledger import Payer
from pytest_agentbench.store.records import Fault
from pytest_agentbench.suite.models import ANY_MODEL
from pytest_agentbench.text import clip


class Session:
    """Lives on the gateway's event loop, and so needs no lock."""

    def __init__(self, grant: Grant, redactor: Redactor) -> None:
        self.grant = grant
        self.redactor = redactor
        self.log = RequestLog(grant.evidence, redactor, grant.secrets)
        self.recording = Recording(grant, redactor)
        self.waits = WaitLog()
        self.cut_replies = 0
        self.spent = 0
        """What its replies have really cost."""
        self.recorder = Recorder()
        self.revoked = False
        self.handlers: set[asyncio.Task[object]] = set()
        self.in_flight: set[asyncio.Task[object]] = set()
        """The handlers that have a reservation open."""
        self.repeats: dict[bytes, int] = {}
        """How often a scripted model has had each request."""
        self._turns = 0
        self.has_asked = False
        self._reached_model = False
        self._stopped_the_run = self._was_cut = self._is_avoidable = False
        self._limit: Fault | None = None
        self._failure: Fault | None = None

    def role_for(self, key_role: str, asked: str) -> str:
        """The role whose model was asked for. The key's own comes first, as two may share a model."""
        routes = self.grant.routes
        for role in (key_role, *routes):
            model_id = routes[role].model.id
            if asked in (model_id, model_id.removeprefix("models/"), routes[role].model.deployment):
                return role
        for role in (key_role, *routes):
            if asked == routes[role].name or not asked or routes[role].model.id == ANY_MODEL:
                return role
        hint = suggest(asked[:200], (route.model.id for route in routes.values()))
        fix = f"{hint} To use it, make it the 'id' of the arm's model, or add it to the arm's 'models'."
        raise Refusal(f"'{clip(asked, 200)}' is not one of this arm's models. {fix}", 403, "setup")

    def payer(self, role: str) -> Payer:
        route = self.grant.routes[role]
        model_cap = None if route.model.budget is None else nano(route.model.budget)
        return Payer(self.grant.attempt, route.name, role, model_cap)

    def replay(self, route: Route, target: Target, asked: Object) -> httpx2.Response:
        self._reached_model = True  # A miss in one cell is no reason to stop the others.
        return self.recording.answer(route, target, asked)

    def take_turn(self) -> None:
        limit = self.grant.max_requests
        if limit is not None and self._turns >= limit:
            raise self.refuse("turn_limit", f"the agent asked for more than its {limit} model requests.")
        self._turns += 1

    def return_turn(self, was_taken: bool) -> None:
        """A request that the provider failed does not use up one of the agent's turns."""
        self._turns -= was_taken

    @contextmanager
    def sending(self) -> Iterator[None]:
        task = asyncio.current_task()
        assert task is not None
        self.in_flight.add(task)
        try:
            yield
        finally:
            self.in_flight.discard(task)

    @property
    def left(self) -> int | None:
        """Of the cell's own budget."""
        return None if self.grant.budget is None else self.grant.budget - self.spent

    def charge(self, cost: int) -> None:
        self.spent += cost
        if self.left is not None and self.left < 0:
            self._over_budget()

    def check_limits(self) -> None:
        """Nothing more is bought for a cell whose result is already lost to money."""
        if self.left is not None and self.left <= 0:
            raise self._over_budget()
        if self._limit and self._limit.reason == "budget":
            raise self.refuse("budget", self._limit.detail)

    def _over_budget(self) -> Refusal:
        budget, spent = self.grant.budget or 0, shown(self.spent)
        return self.refuse(
            "cell_budget", f"the agent has spent {spent}, and the cell's budget is {shown(budget)}."
        )

    def note_refusal(self, refusal: Refusal, *, is_final: bool) -> None:
        """Notes a request that the set-up does not allow. A good one mends it, unless it `is_final`."""
        if refusal.reason == "setup":
            self._failure = Fault("setup", str(refusal))
            self._limit = self._limit or (self._failure if is_final else None)

    def refuse(self, reason: str, detail: str) -> Refusal:
        """The first limit that the agent meets decides the cell, whatever happens later."""
        # The cell whose failure stopped the run keeps that as its outcome, though its agent asks again.
        cause = self._failure if reason == "stopped" and self._stopped_the_run else None
        self._limit = self._limit or cause or Fault(reason, detail)
        return Refusal(detail, 402, reason)

    def cut_by_us(self, detail: str) -> None:
        """Gives the attempt up, so that its cell runs again. An earlier limit still decides the cell."""
        self._was_cut |= self._limit is None
        self.refuse("budget", detail)

    def record(self, failure: Failure | None, *, is_avoidable: bool = False) -> None:
        """Notes how an attempt to reach the provider ended. A good one mends the failures before it."""
        self._is_avoidable = is_avoidable
        self._reached_model |= failure is None or failure.cause in (Cause.CONTEXT, Cause.DECLINED)
        self._stopped_the_run |= failure is not None and failure.cause in FATAL
        self._failure = Fault(failure.reason, failure.detail) if failure and failure.reason else None

    def status(self) -> SessionStatus:
        return SessionStatus(
            self.waits.seconds(),
            self.waits.silence(),
            self.waits.unserved(),
            self.cut_replies,
            self.has_asked,
        )

    def result(self) -> SessionResult:
        runs_again = self._was_cut if self._limit else self._is_avoidable
        return SessionResult(self._limit or self._failure, self._reached_model, runs_again)
