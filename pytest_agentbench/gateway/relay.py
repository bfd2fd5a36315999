"""One model call's life: wait, reserve, send, settle, perhaps try again, and answer the agent."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile
from tempfile import SpooledTemporaryFile

import httpx
from aiohttp import web

from pytest_agentbench.gateway import prices
from pytest_agentbench.gateway.billing import bill_of
from pytest_agentbench.gateway.bounds import bound
from pytest_agentbench.gateway.budget import Budget, OutputLimit, SetBy
from pytest_agentbench.gateway.client import Client
from pytest_agentbench.gateway.faults import FATAL, Cause, Failure
from pytest_agentbench.gateway.limiter import Limiter, Retries
from pytest_agentbench.gateway.recorder import Exchange
from pytest_agentbench.gateway.recording import NotRecorded
from pytest_agentbench.gateway.routes import provider_of
from pytest_agentbench.gateway.session import Session
from pytest_agentbench.gateway.transfer import Transfer
from pytest_agentbench.gateway.upstream import Upstream
from pytest_agentbench.gateway.waits import Span
from pytest_agentbench.llm.apis.api import Target
from pytest_agentbench.llm.apis.request import Output, Refusal
from pytest_agentbench.llm.json_values import Object, dump
from pytest_agentbench.store.ledger import Reservation
from pytest_agentbench.store.records import Trace

KEEP_ALIVE_SECONDS = 1.0
_JSON = {"content-type": "application/json"}
_MOST_IN_MEMORY = 2**19
_RETRIED_ENOUGH = 30
"""After this many seconds, the agent's SDK is told not to try again on top."""


@dataclass(frozen=True, slots=True)
class Services:
    """What all requests share."""

    budget: Budget
    upstream: Upstream
    announce: Callable[[str, str], None]
    """Takes a model's name, and what it is waited for."""
    breaking_streams: set[str] = field(default_factory=set)
    """Providers that have broken a stream. Their replies are passed on only when whole, and so retried unseen."""


class Relay:
    def __init__(
        self,
        services: Services,
        limiter: Limiter,
        session: Session,
        role: str,
        target: Target,
        asked: Object,
        client: Client,
    ) -> None:
        self._services, self._budget, self._limiter = services, services.budget, limiter
        self._session, self._role, self._route = session, role, session.grant.routes[role]
        self._target, self._asked, self._client = target, asked, client
        self._request = bound(target, asked, client.request.headers, self._route)
        self._is_turn = target.endpoint.output is Output.REPLY
        self._exchange = Exchange(target.api.request, self._request.body, role)
        self._span, self._retries = Span(client.gone), Retries()
        self._transfer: Transfer | None = None
        self._has_ended = self._was_counted = False
        self._copies = ExitStack()

    async def run(self) -> web.StreamResponse:
        session = self._session
        if self._is_turn:
            session.recorder.request(self._exchange)
            session.take_turn()
        session.waits.begin(self._span)
        try:
            with self._keeping_alive():
                while True:
                    transfer, reservation, limit, pause = await self._try()
                    if pause is None:
                        break
                    self._log(transfer, reservation)
                    await asyncio.sleep(pause)
            self._end(transfer, reservation, limit)
            try:
                return await self._answer(transfer)
            finally:
                self._log(transfer, reservation)
                self._record(transfer)
        except Refusal as refusal:
            if self._client.response is None:
                raise
            return await self._client.fail_late(refusal.status, f"agentbench: {refusal}")
        finally:
            session.waits.end(self._span, delivered=False)
            session.recorder.flush()
            self._copies.close()

    async def _try(self) -> tuple[Transfer, Reservation, OutputLimit, float | None]:
        """The last is the pause before another attempt, if there is to be one."""
        session, route, span, client = self._session, self._route, self._span, self._client
        trace = Trace(
            asked=route.model.id,
            wire=self._target.api.name,
            retry=self._retries.count,
            system_hash=self._request.system_hash,
            purpose=session.grant.purpose,
        )
        recorded = self._recorded() if session.grant.replay else None
        obstacle = span.obstacle if self._retries.count else lambda: self._limiter.obstacle
        span.obstacle = obstacle
        async with self._limiter.slot():
            arrived = time.monotonic()
            reservation, limit = await self._budget.reserve(
                session, self._role, self._request, trace, span, self._count
            )
            if time.monotonic() - arrived < KEEP_ALIVE_SECONDS / 2:
                span.obstacle = obstacle
            body = self._request.with_limit(limit.tokens)
            copy = self._copies.enter_context(SpooledTemporaryFile(_MOST_IN_MEMORY))  # noqa: SIM115
            transfer = self._transfer = Transfer(
                self._target.api, self._asked, client, session.redactor, span, copy, whole=self._holds_back
            )
            send = (
                asyncio.sleep(0, recorded)
                if recorded
                else self._services.upstream.send(
                    session, route, self._target, body, client.request.headers, client.request.query
                )
            )
            with session.sending():
                try:
                    await transfer.run(
                        send,
                        route.model,
                        self._may_be_empty,
                        partial(self._end, transfer, reservation, limit),
                    )
                except BaseException:
                    self._settle(transfer, reservation, trace, "the cell ended before the reply did")
                    self._log(transfer, reservation)
                    self._record(transfer)
                    raise
            pause = self._pause_after(transfer, limit)
            self._settle(
                transfer,
                reservation,
                trace,
                transfer.failure.detail if transfer.failure else None,
                retried=pause is not None,
            )
        self._retries.count += 1
        return transfer, reservation, limit, pause

    def _holds_back(self) -> bool:
        breaking = self._services.breaking_streams
        return self._client.takes_whole or provider_of(self._route).base_url in breaking

    def _recorded(self) -> httpx.Response:
        try:
            return self._session.replay(self._route, self._target, self._asked)
        except NotRecorded as miss:
            raise self._session.refuse("not_recorded", str(miss)) from None

    def _pause_after(self, transfer: Transfer, limit: OutputLimit) -> float | None:
        failure, route = transfer.failure, self._route
        if failure is None:
            self._limiter.note_answer()
            if self._request.highest_output and self._request.is_models_maximum:
                self._budget.note_maximum(route, self._request.highest_output)
            return None
        if problem := FATAL.get(failure.cause):
            self._budget.stop(f"The provider of '{route.name}' {problem} ({failure.detail}).")
        if failure.reason is None:
            return None
        lowered = self._budget.lower_limit(route, self._request, limit, failure)
        if failure.cause is Cause.CONTEXT and not lowered:
            return None
        self._span.sent, self._span.obstacle, self._span.reason = (
            None,
            lambda: failure.summary,
            failure.reason,
        )
        if lowered:
            self._request.is_models_maximum &= failure.cause is not Cause.CONTEXT
            return 0
        if not failure.retryable:
            return None
        self._retries.billed += not transfer.is_free
        pause = self._limiter.pause_after(failure, self._retries, transfer.started)
        if transfer.reader.has_content:
            self._services.breaking_streams.add(provider_of(route).base_url)
        return None if self._client.has_content else pause

    async def _count(self) -> None:
        if self._request.is_countable and not self._was_counted:
            self._was_counted, request = True, self._request
            count = self._services.upstream.count_tokens
            if tokens := await count(
                self._session, self._route, self._target, request.body, self._client.request.headers
            ):
                request.tighten(tokens)

    def _may_be_empty(self) -> bool:
        """A model may well have nothing to add to a tool's result."""
        roles = [message.role for message in self._target.api.request.messages(self._request.body)]
        return (
            not self._is_turn
            or self._request.output_limit == 0
            or "tool" in takewhile(lambda role: role != "model", reversed(roles))
        )

    def _settle(
        self,
        transfer: Transfer,
        reservation: Reservation,
        trace: Trace,
        error: str | None,
        retried: bool = False,
    ) -> None:
        reader, route, failure = transfer.reader, self._route, transfer.failure
        seconds = time.monotonic() - transfer.started
        trace = replace(
            trace,
            served=reader.served and transfer.safe(reader.served, 200),
            status=transfer.status,
            tokens=reader.tokens,
            seconds=seconds,
            first_content_seconds=transfer.first_content,
            finish_reason=reader.finish_reason and transfer.safe(reader.finish_reason, 200),
            tool_calls=tuple(transfer.safe(call.name, 200) for call in reader.message().tool_calls),
            finished=transfer.was_read and reader.finished,
            error=error,
            lost=retried or (failure is not None and failure.reason not in (None, "context_limit")),
            cut_off=reader.cut_off and self._request.output_limit != 0,
            rate=transfer.safe(", ".join(f"{key}: {word}" for key, word in reader.rate.items()), 200) or None,
        )
        surcharge, cost = 1.0, None
        stated = reader.charge is not None and route.model.api == "openrouter"
        was_counted = trace.finished and (stated or reader.tokens.total is not None)
        if self._session.grant.replay:
            cost = 0
        elif was_counted:
            cost, surcharge = bill_of(route, reader, seconds, self._session.grant.routes.values())
        elif transfer.is_free or (route.price and prices.is_free(route.price)):
            cost = 0
        if cost is None and not (was_counted and route.price is None):
            self._budget.hold(reservation, trace)
            return
        self._budget.settle(reservation, cost, trace)
        if not trace.lost:
            self._session.charge(cost or 0)
        if surcharge > 1:
            self._budget.note_surcharge(route, surcharge)
        if route.price and cost and cost > reservation.amount * max(surcharge, 1):
            self._budget.stop(
                f"A request to '{route.name}' cost {prices.shown(cost)}, which is above the"
                f" {prices.shown(reservation.amount)} reserved for it. Check the model's price and limits."
            )

    def _end(self, transfer: Transfer, reservation: Reservation, limit: OutputLimit) -> None:
        """Notes how the request ended, before the agent hears of it: its cell may end on that."""
        session, failure = self._session, transfer.failure
        if (
            failure
            and failure.reason in (None, "context_limit")
            and self._client.response
            and (transfer.status or 0) >= 300
        ):
            detail = f"after a wait, the agent could not be given the status of this: {failure.detail}"
            failure = Failure(Cause.BAD_REQUEST, detail) if self._retries.count > 1 else failure
        session.record(failure)
        if self._has_ended:
            return
        self._has_ended = True
        if failure and failure.reason not in (None, "context_limit"):
            self._span.sent = None
            session.return_turn(self._is_turn)
        elif not failure and self._is_turn:
            session.recorder.reply(self._exchange, transfer.reader.message(), reservation.id)
        session.waits.end(self._span, delivered=failure is None and not self._client.gone())
        if transfer.reader.cut_off and limit.set_by is SetBy.BUDGET:
            session.refuse(
                "budget",
                f"a reply of '{self._route.name}' was cut at {limit.tokens:,} tokens, to fit the budget.",
            )
        elif transfer.reader.cut_off and limit.set_by is not SetBy.CELL and limit.tokens != 0:
            session.cut_replies += 1

    async def _answer(self, transfer: Transfer) -> web.StreamResponse:
        client, failure, status = self._client, transfer.failure, transfer.status or 0
        told = transfer.was_read and (status >= 400 or transfer.reader.error is not None)
        fits = client.response is None or (status < 300 and client.wants_stream)
        if failure is None or (told and fits):
            headers = transfer.headers.copy()
            if failure and time.monotonic() - self._span.began > _RETRIED_ENOUGH:
                headers["x-should-retry"] = "false"
            return await client.answer(status, bytes(transfer.unsent), headers)
        if client.response is not None:
            return await client.fail_late(status if status >= 400 else 502, failure.detail)
        return await client.answer(502, dump(self._target.api.writer.error(502, failure.detail)), _JSON)

    @contextmanager
    def _keeping_alive(self) -> Iterator[None]:
        """A timer, so that a quick request costs no task."""
        tasks: list[asyncio.Task[None]] = []
        timer = asyncio.get_running_loop().call_later(
            KEEP_ALIVE_SECONDS, lambda: tasks.append(asyncio.create_task(self._keep_alive()))
        )
        try:
            yield
        finally:
            timer.cancel()
            for task in tasks:
                task.cancel()

    async def _keep_alive(self) -> None:
        client, span = self._client, self._span
        while not client.has_content:
            if span.sent is None:
                self._services.announce(self._route.name, span.obstacle())
            # Otherwise the agent has what the provider would have given it, and a failure keeps its status.
            was_accepted = self._transfer is not None and self._transfer.status == 200
            was_held_up = span.waited_until(time.monotonic()) - span.began > KEEP_ALIVE_SECONDS / 2
            if not client.takes_whole and (client.wants_stream or was_accepted or was_held_up):
                await asyncio.shield(client.keep_alive())
            await asyncio.sleep(KEEP_ALIVE_SECONDS)

    def _record(self, transfer: Transfer) -> None:
        """A reply, or a refusal that the request itself caused. A provider's trouble is not played again."""
        failure = transfer.failure
        if self._session.recording.holds_secret(repr(transfer.reader.message())):
            return  # A stream may have it in pieces, which no filter finds.
        is_whole = (
            failure.reason in (None, "context_limit") and transfer.was_read
            if failure
            else transfer.reader.finished
        )
        if transfer.status and is_whole and (body := transfer.received()) is not None:
            kind = transfer.headers.get("content-type", "")
            self._session.recording.add(self._route, self._target, self._asked, transfer.status, kind, body)

    def _log(self, transfer: Transfer, reservation: Reservation) -> None:
        message = transfer.reader.message()
        calls = (f"[{call.name}] {call.arguments_text}" for call in message.tool_calls)
        reply = {
            "status": transfer.status,
            "text": "\n".join(filter(None, (message.text, *calls))),
            "tool_calls": [call.name for call in message.tool_calls],
            "finish_reason": transfer.reader.finish_reason,
            "error": transfer.failure and transfer.failure.detail,
        }
        history = self._target.api.request.history
        self._session.log.append(reservation.id, self._role, self._request.sent, history, reply)
