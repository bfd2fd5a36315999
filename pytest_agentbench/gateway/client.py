"""The agent's end of one request, which may hang up at any moment."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from aiohttp import web

from pytest_agentbench.gateway.faults import WHOLE_HEADER
from pytest_agentbench.llm.apis.api import Target
from pytest_agentbench.redaction import Redactor

_PASSED_HEADERS = (
    "content-type",
    "retry-after",
    "retry-after-ms",
    "request-id",
    "x-request-id",
    "x-should-retry",
    "x-amzn-errortype",
)


class Client:
    """Writing to one that has gone does nothing, so that the reply is still read to its usage."""

    def __init__(self, request: web.Request, redactor: Redactor, target: Target, wants_stream: bool) -> None:
        self.request = request
        self.wants_stream = wants_stream
        self.takes_whole = WHOLE_HEADER in request.headers
        """It is our own client, which has no timeout and no use for a part of a reply."""
        self.response: web.StreamResponse | None = None
        """Set once it has been told 200, after which a failure can no longer have its own status."""
        self.has_content = False
        """Whether part of a reply has gone out, after which no other attempt can take its place."""
        self._was_reached = False
        self.blocked = False
        """Whether a write is waiting for the agent to read."""
        self._redactor, self._api = redactor, target.api
        self._writing = asyncio.Lock()

    def gone(self) -> bool:
        return self.request.transport is None or self.request.transport.is_closing()

    def missed_the_reply(self) -> bool:
        """Tells whether it hung up before any of the reply went out, as one that timed out has."""
        return self.gone() and not self._was_reached

    async def write(self, content: bytes, headers: Mapping[str, str]) -> None:
        """Takes whole events, with their secrets removed."""
        self.has_content = True
        self._was_reached |= not self.gone()
        await self._write(content, headers)

    async def keep_alive(self) -> None:
        """Keeps the agent's own timeout from firing. JSON may begin with any amount of space."""
        if self.wants_stream:
            await self._write(self._api.writer.keep_alive, {"content-type": self._api.framing.content_type})
        else:
            await self._write(b" ", {"content-type": "application/json"})

    async def answer(self, status: int, body: bytes, headers: Mapping[str, str]) -> web.StreamResponse:
        """The whole of a response, or all that is left of one."""
        if self.response is not None:
            await self._write(body, headers)
            return self.response
        response = web.Response(status=status, body=body, headers=self._passed(headers))
        with suppress(ConnectionError):
            await response.prepare(self.request)
            await response.write_eof()
        return response

    async def fail_late(self, status: int, message: str) -> web.StreamResponse:
        """Tells of a failure once the status has gone out."""
        assert self.response is not None
        if self.wants_stream and not self.has_content:
            await self._write(self._api.writer.error_event(status, message), {})
        elif self.request.transport is not None:
            # So that the agent cannot take half a reply for a whole one.
            self.request.transport.close()
        return self.response

    async def _write(self, content: bytes, headers: Mapping[str, str]) -> None:
        async with self._writing:
            self.blocked = True
            with suppress(ConnectionError):
                if self.response is None:
                    self.response = web.StreamResponse(headers=self._passed(headers))
                    await self.response.prepare(self.request)
                if content and not self.gone():
                    await self.response.write(content)
            self.blocked = False

    def _passed(self, headers: Mapping[str, str]) -> dict[str, str]:
        return {name: self._redactor.text(headers[name]) for name in _PASSED_HEADERS if name in headers}
