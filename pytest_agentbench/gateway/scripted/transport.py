"""Hands the scripted provider's bytes to the gateway as an HTTP response, with no socket between them."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator

import httpx2

from pytest_agentbench.gateway.scripted.provider import Caller, HttpResponse, ScriptedProvider


class ScriptedTransport:
    def __init__(self, provider: ScriptedProvider) -> None:
        self._provider = provider

    async def send(self, request: httpx2.Request, caller: Caller) -> httpx2.Response:
        reply = await self._provider.reply(request.url.path, request.content, request.headers, caller)
        await asyncio.sleep(reply.delay)
        return httpx2.Response(
            reply.status, headers=dict(reply.headers), content=_body(reply), request=request
        )


async def _body(reply: HttpResponse) -> AsyncIterator[bytes]:
    async for chunk in reply.paced():
        yield chunk
    if reply.breaks:
        raise httpx2.RemoteProtocolError("the script broke the connection")
