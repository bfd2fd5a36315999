"""What the agent is sent: signs of life while it waits, and then the reply or the failure."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from aiohttp import web

from pytest_agentbench.gateway.model_call import ModelCall
from pytest_agentbench.gateway.transfer import Transfer
from pytest_agentbench.llm.json_values import dump

KEEP_ALIVE_SECONDS = 1.0
_JSON = {"content-type": "application/json"}
_RETRIED_ENOUGH = 30
"""After this many seconds, the agent's SDK is told not to try again on top."""


async def answer(call: ModelCall, transfer: Transfer) -> web.StreamResponse:
    client, failure, status = call.client, transfer.failure, transfer.status or 0
    told = transfer.was_read and (status >= 400 or transfer.reader.error is not None)
    fits = client.response is None or (status < 300 and client.wants_stream)
    if failure is None or (told and fits):
        headers = transfer.headers.copy()
        if failure and time.monotonic() - call.span.began > _RETRIED_ENOUGH:
            headers["x-should-retry"] = "false"
        return await client.answer(status, bytes(transfer.unsent), headers)
    if client.response is not None:
        return await client.fail_late(status if status >= 400 else 502, failure.detail)
    return await client.answer(502, dump(call.target.api.writer.error(502, failure.detail)), _JSON)


@contextmanager
def keeping_alive(call: ModelCall, was_accepted: Callable[[], bool]) -> Iterator[None]:
    """Keeps the agent from timing out while it waits. It starts on a timer, so that a quick request costs no task."""
    tasks: list[asyncio.Task[None]] = []
    timer = asyncio.get_running_loop().call_later(
        KEEP_ALIVE_SECONDS, lambda: tasks.append(asyncio.create_task(_keep_alive(call, was_accepted)))
    )
    try:
        yield
    finally:
        timer.cancel()
        for task in tasks:
            task.cancel()


async def _keep_alive(call: ModelCall, was_accepted: Callable[[], bool]) -> None:
    client, span = call.client, call.span
    while not client.has_content:
        if span.sent is None:
            call.services.announce(call.route.name, span.obstacle())
        # Otherwise the agent has what the provider would have given it, and a failure keeps its status.
        was_held_up = span.waited_until(time.monotonic()) - span.began > KEEP_ALIVE_SECONDS / 2
        if not client.takes_whole and (client.wants_stream or was_accepted() or was_held_up):
            await asyncio.shield(client.keep_alive())
        await asyncio.sleep(KEEP_ALIVE_SECONDS)
