"""One attempt to get a reply from the provider and pass it on."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import IO

import httpx2
from socksio import SOCKSError

from pytest_agentbench.gateway.client import Client
from pytest_agentbench.gateway.faults import Cause, Failure, classify
from pytest_agentbench.gateway.providers.base import SignInError
from pytest_agentbench.gateway.waits import Span
from pytest_agentbench.llm.apis.api import Api
from pytest_agentbench.llm.framing import Event
from pytest_agentbench.llm.json_values import Object, as_text, load
from pytest_agentbench.redaction import Redactor
from pytest_agentbench.suite.models import Model
from pytest_agentbench.text import clip, printable

LARGEST_BODY = 64 * 2**20
_MOST_HELD_BACK = 32 * 2**20
_KEPT_CHARACTERS = 2**20
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, httpx2.LocalProtocolError)
_MAYBE_BILLED = (408, 504, 524)
"""A proxy gave up waiting, and the model behind it may have worked on."""
_ORDINARY_ENDS = (None, "stop", "STOP", "end_turn", "completed")


class Transfer:
    def __init__(
        self,
        api: Api,
        asked: Object,
        client: Client,
        redactor: Redactor,
        span: Span,
        copy: IO[bytes],
        *,
        whole: Callable[[], bool],
    ) -> None:
        """`copy` gets the reply as it came. A stream is kept back while `whole` says so."""
        self.reader = api.reader(asked, _KEPT_CHARACTERS)
        self.started = span.sent = span.last_byte = time.monotonic()
        self.first_content: float | None = None
        self.status: int | None = None
        self.headers = httpx2.Headers()
        self.unsent = bytearray()
        """What the provider has sent and the client has not got, with secrets removed."""
        self._copy = copy
        self.was_read = False
        """Whether the response was read to its last byte."""
        self.failure: Failure | None = None
        self._framing, self._client, self._redactor, self._span, self._whole = (
            api.framing,
            client,
            redactor,
            span,
            whole,
        )

    @property
    def is_free(self) -> bool:
        """Whether the provider turned it down before it wrote anything."""
        if self.status is None:
            return self.failure is not None and self.failure.cause in (Cause.UNREACHABLE, Cause.BAD_KEY)
        if self.status >= 300:
            return self.status not in _MAYBE_BILLED
        if self._is_web_page:
            return True
        failure = self.failure
        return bool(
            self.reader.error
            and not self.reader.has_content
            and failure
            and failure.status not in _MAYBE_BILLED
        )

    @property
    def _is_web_page(self) -> bool:
        """Such as a proxy's page for signing in. No model wrote it."""
        return "text/html" in self.headers.get("content-type", "") and self.unsent.lstrip().startswith(b"<")

    async def run(
        self,
        send: Awaitable[httpx2.Response],
        model: Model,
        may_be_empty: Callable[[], bool],
        on_end: Callable[[], None],
    ) -> None:
        """`on_end` is called before the agent gets a stream's last event or its error, since it may act on that."""
        deadline = self.started + model.timeout
        stall = model.stall_timeout if self._client.wants_stream else model.timeout
        failure: Failure | None
        try:
            async with asyncio.timeout(min(stall, model.timeout)) as timer:

                def note_bytes() -> None:
                    self._span.last_byte = now = time.monotonic()
                    timer.reschedule(min(now + stall, deadline))

                await self._receive(await send, note_bytes, on_end)
        except TimeoutError:
            detail = f"the provider sent nothing for {stall:g} s (the model's stall_timeout)"
            if (timer.when() or 0) >= deadline or stall >= model.timeout:
                detail = f"the reply did not end within the model's timeout of {model.timeout:g} s"
            # An agent that stops reading must not turn its own stall into the provider's.
            failure = Failure(Cause.DECLINED if self._client.blocked else Cause.OUTAGE, detail)
        except _NEVER_SENT as error:
            failure = Failure(Cause.UNREACHABLE, f"the provider could not be reached: {_named(error)}")
        except httpx2.HTTPError as error:
            failure = Failure(Cause.OUTAGE, f"the connection broke: {_named(error)}")
        except SOCKSError as error:
            failure = Failure(Cause.UNREACHABLE, f"the SOCKS proxy failed: {_named(error)}")
        except SignInError as error:
            failure = Failure(Cause.UNREACHABLE, f"signing in failed: {error}")
        else:
            self.was_read = True
            failure = self._error() or self._flaw(may_be_empty)
        self.failure = self._cleaned(failure)

    def received(self) -> bytes | None:
        """All of the reply, unless it was too large to keep."""
        if self._copy.tell() > LARGEST_BODY:
            return None
        self._copy.seek(0)
        return self._copy.read()

    def safe(self, text: str, limit: int) -> str:
        return printable(clip(self._redactor.text(text), limit))

    async def _receive(
        self, response: httpx2.Response, note_bytes: Callable[[], None], on_end: Callable[[], None]
    ) -> None:
        try:
            self.status, self.headers = response.status_code, response.headers
            note_bytes()
            if response.is_success and self._framing.content_type in response.headers.get("content-type", ""):
                splitter = self._framing.splitter()
                async for chunk in response.aiter_bytes():
                    note_bytes()
                    if self._copy.tell() <= LARGEST_BODY:
                        self._copy.write(chunk)
                    await self._pass_on(splitter.feed(chunk), on_end)
                    _check_size(splitter.pending)
                await self._pass_on(splitter.flush(), on_end)
            else:
                async for chunk in response.aiter_bytes():
                    note_bytes()
                    self.unsent += chunk
                    _check_size(len(self.unsent))
                self.reader.feed_whole(content := bytes(self.unsent))
                self._copy.write(content)
                self.unsent[:] = self._redactor.data(content)
                self._note_content()
        finally:
            await response.aclose()

    async def _pass_on(self, events: list[Event], on_end: Callable[[], None]) -> None:
        for event in events:
            if self.reader.feed(event.data):
                self.unsent += self._framing.rewrite(event.raw, self._redactor.data)
        self._note_content()
        # The opening events wait for the first content. Until then, another attempt can take their place.
        begun = self._client.has_content or (self.reader.has_content and not self._whole())
        if self.unsent and (begun or len(self.unsent) > _MOST_HELD_BACK):
            if self.reader.finished or self.reader.error is not None:
                self.failure = self._cleaned(self._error())
                on_end()
            ready, self.unsent = bytes(self.unsent), bytearray()
            await self._client.write(ready, self.headers)

    def _note_content(self) -> None:
        if self.first_content is None and self.reader.has_content:
            self.first_content = time.monotonic() - self.started

    def _error(self) -> Failure | None:
        if (self.status or 0) < 300 and self.reader.error is None:
            return None
        text = self.unsent.decode(errors="replace")
        error = self.reader.error or load(text) or {}
        return classify(
            self.status or 0, error | {"message": as_text(error.get("message")) or text}, self.headers
        )

    def _flaw(self, may_be_empty: Callable[[], bool]) -> Failure | None:
        if self._is_web_page:
            page = " ".join(self.unsent[:2000].decode(errors="replace").split())
            return Failure(
                Cause.BAD_REQUEST, f"the reply is a web page. Check base_url and any proxy: {page}"
            )
        if not self.reader.finished:
            return Failure(Cause.OUTAGE, "the reply was cut short, or was not in the API's format")
        if not self.reader.has_content and self.reader.finish_reason in _ORDINARY_ENDS and not may_be_empty():
            return Failure(Cause.OUTAGE, "the reply was empty")
        return None

    def _cleaned(self, failure: Failure | None) -> Failure | None:
        return failure and replace(failure, detail=self.safe(failure.detail, 600))


def _named(error: Exception) -> str:
    return str(error) or type(error).__name__


def _check_size(size: int) -> None:
    if size > LARGEST_BODY:
        raise httpx2.ReadError(f"one part of the reply is over {LARGEST_BODY // 2**20} MB")
