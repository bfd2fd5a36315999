"""One model call's life: wait, reserve, send, settle, perhaps try again, and answer the agent."""

from __future__ import annotations

import asyncio
import time
from contextlib import ExitStack
from functools import partial
from tempfile import SpooledTemporaryFile

import httpx2
from aiohttp import web

from pytest_agentbench.gateway import answering, settlement
from pytest_agentbench.gateway.budget import OutputLimit, SetBy
from pytest_agentbench.gateway.faults import Cause, Failure
from pytest_agentbench.gateway.limiter import Limiter, Retries
from pytest_agentbench.gateway.model_call import ModelCall
from pytest_agentbench.gateway.recorder import Exchange
from pytest_agentbench.gateway.recording import NotRecorded
from pytest_agentbench.gateway.retrying import pause_after
from pytest_agentbench.gateway.transfer import Transfer
from pytest_agentbench.llm.apis.request import Refusal
from pytest_agentbench.store.ledger import Reservation
from pytest_agentbench.store.records import Trace

_MOST_IN_MEMORY = 2**19


class Relay:
    def __init__(self, call: ModelCall, limiter: Limiter) -> None:
        self._call, self._limiter, self._retries = call, limiter, Retries()
        self._exchange = Exchange(call.target.api.request, call.request.body, call.role)
        self._transfer: Transfer | None = None
        self._has_ended, self._was_held_back = False, call.holds_back()
        self._copies = ExitStack()

    async def run(self) -> web.StreamResponse:
        call, session = self._call, self._call.session
        session.has_asked = True
        if call.is_turn:
            session.recorder.request(self._exchange)
            session.take_turn()
        session.waits.begin(call.span)
        try:
            with answering.keeping_alive(
                call, lambda: self._transfer is not None and self._transfer.status == 200
            ):
                while True:
                    transfer, reservation, limit, pause = await self._try()
                    if pause is None:
                        break
                    settlement.log(call, transfer, reservation)
                    await asyncio.sleep(pause)
            self._end(transfer, reservation, limit)
            try:
                return await answering.answer(call, transfer)
            finally:
                settlement.log(call, transfer, reservation)
                settlement.record(call, transfer)
        except Refusal as refusal:
            if call.client.response is None:
                raise
            return await call.client.fail_late(refusal.status, f"agentbench: {refusal}")
        finally:
            session.waits.end(call.span, delivered=False)
            session.recorder.flush()
            self._copies.close()

    async def _try(self) -> tuple[Transfer, Reservation, OutputLimit, float | None]:
        """Sends the request once. The last value returned is the pause before another try, if there is to be one."""
        call = self._call
        session, route, span, client = call.session, call.route, call.span, call.client
        trace = Trace(
            asked=route.model.id,
            wire=call.target.api.name,
            retry=self._retries.count,
            system_hash=call.request.system_hash,
            purpose=session.grant.purpose,
        )
        recorded = self._recorded() if session.grant.replay else None
        obstacle = span.obstacle if self._retries.count else lambda: self._limiter.obstacle
        span.obstacle = obstacle
        async with self._limiter.slot():
            arrived = time.monotonic()
            reservation, limit = await call.budget.reserve(
                session, call.role, call.request, trace, span, call.count_tokens
            )
            if time.monotonic() - arrived < answering.KEEP_ALIVE_SECONDS / 2:
                span.obstacle = obstacle
            body = call.request.with_limit(limit.tokens)
            copy = self._copies.enter_context(SpooledTemporaryFile(_MOST_IN_MEMORY))  # noqa: SIM115
            transfer = self._transfer = Transfer(
                call.target.api, call.asked, client, session.redactor, span, copy, whole=call.holds_back
            )
            send = (
                asyncio.sleep(0, recorded)
                if recorded
                else call.services.upstream.send(
                    session, route, call.target, body, client.request.headers, client.request.query
                )
            )
            with session.sending():
                try:
                    await transfer.run(
                        send,
                        route.model,
                        call.may_be_empty,
                        partial(self._end, transfer, reservation, limit),
                    )
                except BaseException:
                    settlement.settle(
                        call, transfer, reservation, trace, "the cell ended before the reply did"
                    )
                    settlement.log(call, transfer, reservation)
                    settlement.record(call, transfer)
                    raise
            pause = pause_after(call, transfer, limit, self._limiter, self._retries)
            settlement.settle(
                call,
                transfer,
                reservation,
                trace,
                transfer.failure.detail if transfer.failure else None,
                retried=pause is not None,
            )
        self._retries.count += 1
        return transfer, reservation, limit, pause

    def _recorded(self) -> httpx2.Response:
        call = self._call
        try:
            return call.session.replay(call.route, call.target, call.asked)
        except NotRecorded as miss:
            raise call.session.refuse("not_recorded", str(miss)) from None

    def _end(self, transfer: Transfer, reservation: Reservation, limit: OutputLimit) -> None:
        """Notes how the request ended, before the agent hears of it: its cell may end on that."""
        call, session, failure = self._call, self._call.session, transfer.failure
        if (
            failure
            and failure.reason in (None, "context_limit")
            and call.client.response
            and (transfer.status or 0) >= 300
        ):
            detail = f"after a wait, the agent could not be given the status of this: {failure.detail}"
            failure = Failure(Cause.BAD_REQUEST, detail) if self._retries.count > 1 else failure
        if broke_in_view := bool(failure and failure.retryable and call.client.has_content):
            call.note_broken_stream()
        session.record(failure, is_avoidable=broke_in_view and not self._was_held_back)
        if self._has_ended:
            return
        self._has_ended = True
        if failure and failure.reason not in (None, "context_limit"):
            call.span.sent = None
            session.return_turn(call.is_turn)
        elif not failure and call.is_turn and not call.client.missed_the_reply():
            session.recorder.reply(self._exchange, transfer.reader.message(), reservation.id)
        session.waits.end(call.span, delivered=failure is None and not call.client.gone())
        if call.budget.raise_limit(call.route, limit, transfer.reader):
            # The agent has had the start of it, so no other reply can take its place.
            session.cut_by_us(
                f"a reply of '{call.route.name}' was cut at our limit of {limit.tokens:,} tokens."
            )
        elif transfer.reader.cut_off and limit.set_by is SetBy.BUDGET:
            session.refuse(
                "budget",
                f"a reply of '{call.route.name}' was cut at {limit.tokens:,} tokens, to fit the budget.",
            )
        elif transfer.reader.cut_off and limit.set_by is not SetBy.CELL and limit.tokens != 0:
            session.cut_replies += 1
