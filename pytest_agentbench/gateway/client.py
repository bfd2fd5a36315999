"""The agent's end of one request, which may hang up at any moment."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from aiohttp import web

from pytest_agentbench.text import Redactor

_PASSED_HEADERS = ("content-type", "retry-after", "request-id", "x-request-id", "x-should-retry")


class Client:
    """Writing to one that has gone does nothing, so that the reply is still read to its usage."""

    def __init__(self, request: web.Request, redactor: Redactor) -> None:
        self.request = request
        self.stream: web.StreamResponse | None = None
        """Set once part of a reply has gone out, after which no other attempt can take its place."""
        self.blocked = False
        """Whether a write is waiting for the agent to read."""
        self._redactor = redactor

    def gone(self) -> bool:
        return self.request.transport is None or self.request.transport.is_closing()

    async def write(self, events: bytes, headers: Mapping[str, str]) -> None:
        """Takes whole events, so that no key is split between two writes."""
        self.blocked = True
        with suppress(ConnectionError):
            if self.stream is None:
                self.stream = web.StreamResponse(headers=self._passed(headers))
                await self.stream.prepare(self.request)
            if not self.gone():
                await self.stream.write(self._redactor.data(events))
        self.blocked = False

    async def answer(self, status: int, body: bytes, headers: Mapping[str, str]) -> web.StreamResponse:
        response = web.Response(status=status, body=self._redactor.data(body), headers=self._passed(headers))
        with suppress(ConnectionError):
            await response.prepare(self.request)
            await response.write_eof()
        return response

    def cut(self) -> None:
        """Drops the connection, so that the agent cannot take half a reply for a whole one."""
        if self.request.transport is not None:
            self.request.transport.close()

    def _passed(self, headers: Mapping[str, str]) -> dict[str, str]:
        return {name: self._redactor.text(headers[name]) for name in _PASSED_HEADERS if name in headers}
