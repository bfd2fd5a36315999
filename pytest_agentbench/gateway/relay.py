"""One model call's life: reserve, send, pass the reply on, settle, and perhaps try again."""

from __future__ import annotations

import asyncio
import time
from dataclasses import dataclass, field, replace
from itertools import takewhile

import httpx
from aiohttp import web

from pytest_agentbench.gateway import prices
from pytest_agentbench.gateway.bounds import bound
from pytest_agentbench.gateway.client import Client
from pytest_agentbench.gateway.faults import FATAL, Cause, Failure, classify, pause_after
from pytest_agentbench.gateway.limiter import Limiter
from pytest_agentbench.gateway.recorder import Exchange
from pytest_agentbench.gateway.session import Session
from pytest_agentbench.gateway.upstream import Upstream
from pytest_agentbench.llm.apis.api import Target
from pytest_agentbench.llm.apis.response import ResponseReader
from pytest_agentbench.llm.json_values import Object, as_text, dump, load
from pytest_agentbench.llm.sse import Event, EventSplitter
from pytest_agentbench.store.ledger import Reservation
from pytest_agentbench.store.records import Trace
from pytest_agentbench.text import clip, printable

LARGEST_BODY = 64 * 2**20
_MOST_HELD_BACK = 2**20
_KEPT_CHARACTERS = 2**20
_JSON = {"content-type": "application/json"}
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.LocalProtocolError)
_MAYBE_BILLED = (408, 504, 524)
"""A proxy gave up waiting, and the model behind it may have worked on."""
_ORDINARY_ENDS = (None, "stop", "STOP", "end_turn", "completed")


@dataclass(slots=True)
class _Attempt:
    """One attempt to reach the provider."""

    reservation: Reservation
    reader: ResponseReader
    trace: Trace
    started: float = field(default_factory=time.perf_counter)
    first_content: float | None = None
    status: int | None = None
    headers: httpx.Headers = field(default_factory=httpx.Headers)
    unsent: bytearray = field(default_factory=bytearray)
    """What the provider has sent and the client has not got."""
    sent: bool = True
    whole: bool = False
    """Whether the reply was read to its last byte."""
    recorded: bool = False
    failure: Failure | None = None

    def note_content(self) -> None:
        if self.first_content is None and self.reader.has_content:
            self.first_content = time.perf_counter() - self.started


class Relay:
    def __init__(
        self,
        limiter: Limiter,
        upstream: Upstream,
        session: Session,
        role: str,
        target: Target,
        asked: Object,
        client: Client,
    ) -> None:
        self._limiter = limiter
        self._upstream = upstream
        self._session = session
        self._role = role
        self._route = session.grant.routes[role]
        self._target = target
        self._asked = asked
        self._client = client
        self._call = bound(target.api, asked, self._route)
        self._exchange = Exchange(target.api.request, self._call.body, role)

    async def run(self) -> web.StreamResponse:
        self._session.recorder.request(self._exchange)
        self._session.take_turn()
        retry = 0
        while True:
            attempt = await self._try(retry)
            failure = attempt.failure
            if (
                failure is None
                or self._client.stream is not None
                or (pause := pause_after(failure, retry)) is None
            ):
                break
            self._log(attempt)
            await asyncio.sleep(pause)
            retry += 1
        if failure is not None and failure.retryable:
            self._session.return_turn()
        if failure is None:
            self._record(attempt)
        try:
            return await self._answer(attempt)
        finally:
            self._log(attempt)
            self._session.recorder.flush()

    async def _try(self, retry: int) -> _Attempt:
        api, task = self._target.api, asyncio.current_task()
        assert task is not None
        trace = Trace(
            asked=self._route.model.id,
            wire=api.name,
            retry=retry,
            purpose=self._session.grant.purpose,
            system_hash=self._call.system_hash,
        )
        async with self._limiter.slot(self._route):
            reservation = await self._limiter.reserve(
                self._session, self._role, self._call, trace, self._client.gone
            )
            attempt = _Attempt(reservation, api.reader(self._asked, _KEPT_CHARACTERS), trace)
            self._session.in_flight.add(task)
            try:
                await self._send(attempt)
            except BaseException:
                self._close(attempt, "the cell ended before the reply did")
                self._log(attempt)
                raise
            finally:
                self._session.in_flight.discard(task)
            self._session.record(attempt.failure)
            self._close(attempt, attempt.failure.detail if attempt.failure else None)
        if attempt.failure and (problem := FATAL.get(attempt.failure.cause)):
            self._limiter.stop(f"The provider of '{self._route.name}' {problem} ({attempt.failure.detail}).")
        return attempt

    async def _send(self, attempt: _Attempt) -> None:
        deadline = self._route.model.timeout
        failure: Failure | None
        try:
            async with asyncio.timeout(deadline):
                await self._receive(attempt)
        except TimeoutError:
            detail = f"the reply did not end within the model's timeout of {deadline:g} s"
            # An agent that stops reading must not turn its own stall into the provider's.
            failure = Failure(Cause.DECLINED if self._client.blocked else Cause.OUTAGE, detail)
        except httpx.HTTPError as error:
            attempt.sent = not isinstance(error, _NEVER_SENT)
            what = "the connection broke" if attempt.sent else "the provider could not be reached"
            failure = Failure(Cause.OUTAGE, f"{what}: {str(error) or type(error).__name__}")
        else:
            attempt.whole = True
            failure = self._failure_of(attempt)
        attempt.failure = self._cleaned(failure)

    async def _receive(self, attempt: _Attempt) -> None:
        headers = self._client.request.headers
        response = await self._upstream.send(
            self._session, self._route, self._target, self._call.content, headers
        )
        try:
            attempt.status, attempt.headers = response.status_code, response.headers
            if response.is_success and "text/event-stream" in response.headers.get("content-type", ""):
                splitter = EventSplitter()
                async for chunk in response.aiter_bytes():
                    await self._pass_on(attempt, splitter.feed(chunk))
                    _check_size(splitter.pending)
                await self._pass_on(attempt, splitter.flush())
            else:
                async for chunk in response.aiter_bytes():
                    attempt.unsent += chunk
                    _check_size(len(attempt.unsent))
                attempt.reader.feed_whole(bytes(attempt.unsent))
                attempt.note_content()
        finally:
            await response.aclose()

    async def _pass_on(self, attempt: _Attempt, events: list[Event]) -> None:
        for event in events:
            if attempt.reader.feed(event.data):
                attempt.unsent += event.raw
        attempt.note_content()
        if attempt.reader.error is not None:
            # The agent may exit on this event, and its cell end, before the provider closes the stream.
            self._session.record(self._cleaned(self._failure_of(attempt)))
        elif attempt.reader.finished and attempt.reader.has_content:
            self._record(attempt)  # The agent may ask again on this event, before the stream is closed.
        # The opening events wait for the first content. Until then, another attempt can take their place.
        begun = attempt.reader.has_content or self._client.stream is not None
        if attempt.unsent and (begun or len(attempt.unsent) > _MOST_HELD_BACK):
            ready, attempt.unsent = bytes(attempt.unsent), bytearray()
            await self._client.write(ready, attempt.headers)

    def _failure_of(self, attempt: _Attempt) -> Failure | None:
        reader, status = attempt.reader, attempt.status or 0
        if status >= 300 or reader.error is not None:
            text = attempt.unsent.decode(errors="replace")
            error = reader.error or load(text) or {}
            message = as_text(error.get("message")) or text
            return classify(status, error | {"message": message}, attempt.headers)
        if not reader.finished:
            return Failure(Cause.OUTAGE, "the reply was cut short, or was not in the API's format")
        if not reader.has_content and reader.finish_reason in _ORDINARY_ENDS and not self._follows_tool():
            return Failure(Cause.OUTAGE, "the reply was empty")
        return None

    def _follows_tool(self) -> bool:
        """A model may well have nothing to add to a tool's result."""
        roles = [message.role for message in self._target.api.request.messages(self._call.body)]
        return "tool" in takewhile(lambda role: role != "model", reversed(roles))

    def _close(self, attempt: _Attempt, error: str | None) -> None:
        reader, reservation, price = attempt.reader, attempt.reservation, self._route.price
        trace = replace(
            attempt.trace,
            served=reader.served and self._safe(reader.served, 200),
            status=attempt.status,
            tokens=reader.tokens,
            seconds=time.perf_counter() - attempt.started,
            first_content_seconds=attempt.first_content,
            finish_reason=reader.finish_reason and self._safe(reader.finish_reason, 200),
            tool_calls=tuple(self._safe(call.name, 200) for call in reader.message().tool_calls),
            finished=attempt.whole and reader.finished,
            error=error,
        )
        refused = (attempt.status or 0) >= 300 and attempt.status not in _MAYBE_BILLED
        cost: int | None
        if trace.finished and reader.charge is not None and self._route.model.api == "openrouter":
            cost = prices.nano(reader.charge)
        elif trace.finished and reader.tokens.total is not None:
            cost = prices.cost(price, reader.tokens, reader.provider_calls) if price else None
        elif refused or not attempt.sent or (price and prices.is_free(price)):
            cost = 0
        else:
            self._limiter.hold(reservation, trace)
            return
        self._limiter.settle(reservation, cost, trace)
        if price and cost and cost > reservation.amount:
            self._limiter.stop(
                f"A request to '{self._route.name}' cost {prices.shown(cost)}, which is above the"
                f" {prices.shown(reservation.amount)} reserved for it. Check the model's price and limits."
            )

    async def _answer(self, attempt: _Attempt) -> web.StreamResponse:
        client, failure = self._client, attempt.failure
        if client.stream is not None:
            if not (attempt.whole and (attempt.reader.finished or attempt.reader.error)):
                client.cut()
            return client.stream
        status = attempt.status or 0
        if failure is None or (attempt.whole and (status >= 400 or attempt.reader.error)):
            return await client.answer(status, bytes(attempt.unsent), attempt.headers)
        return await client.answer(502, dump(self._target.api.writer.error(502, failure.detail)), _JSON)

    def _record(self, attempt: _Attempt) -> None:
        if not attempt.recorded:
            attempt.recorded = True
            self._session.recorder.reply(self._exchange, attempt.reader.message(), attempt.reservation.id)

    def _log(self, attempt: _Attempt) -> None:
        reader, message = attempt.reader, attempt.reader.message()
        calls = (f"[{call.name}] {call.arguments_text}" for call in message.tool_calls)
        reply = {
            "status": attempt.status,
            "text": "\n".join(filter(None, (message.text, *calls))),
            "tool_calls": [call.name for call in message.tool_calls],
            "finish_reason": reader.finish_reason,
            "error": attempt.failure and attempt.failure.detail,
        }
        self._session.log.append(
            attempt.reservation.id, self._role, self._call.body, self._target.api.request.history, reply
        )

    def _cleaned(self, failure: Failure | None) -> Failure | None:
        return failure and replace(failure, detail=self._safe(failure.detail, 600))

    def _safe(self, text: str, limit: int) -> str:
        return printable(clip(self._session.redactor.text(text), limit))


def _check_size(size: int) -> None:
    if size > LARGEST_BODY:
        raise httpx.ReadError(f"one part of the reply is over {LARGEST_BODY // 2**20} MB")
