"""The scripted provider as an HTTP server on loopback, to stand in for a paid one.

Run `python -m pytest_agentbench.gateway.scripted.server --help` to serve a script by hand.
"""

from __future__ import annotations

import argparse
import asyncio
import math
import signal
import socket
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from aiohttp import web

from pytest_agentbench.errors import UserError
from pytest_agentbench.gateway.background import BackgroundServer
from pytest_agentbench.gateway.model_list import describe_models, presented_key
from pytest_agentbench.gateway.scripted.provider import Caller, HttpResponse, ScriptedProvider
from pytest_agentbench.gateway.scripted.script import Script, load_script
from pytest_agentbench.llm.apis import APIS, find_target
from pytest_agentbench.llm.json_values import Object, load
from pytest_agentbench.store.records import Tokens

RATES = {"input": 1.0, "output": 4.0, "cache_read": 0.1, "cache_write": 1.25, "cache_write_1h": 2.0}


@dataclass(frozen=True, slots=True)
class Received:
    path: str
    """With its query."""
    headers: Mapping[str, str]
    """By lower-case name."""
    body: Object


@dataclass(slots=True)
class Tally:
    """The provider's own bill. It shares no arithmetic with the ledger, so that each checks the other."""

    requests: int = 0
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cost: int = 0
    """Nano-dollars."""

    def add(self, tokens: Tokens, rates: Mapping[str, float]) -> None:
        counts = {name: getattr(tokens, name) or 0 for name in RATES}
        self.requests += 1
        for name in ("input", "output", "cache_read", "cache_write"):
            setattr(self, name, getattr(self, name) + counts[name])
        counts["cache_write"] -= counts["cache_write_1h"]
        rates = {"cache_write_1h": rates.get("cache_write", rates["input"]), **rates}
        micro = sum(count * Fraction(str(rates.get(name, rates["input"]))) for name, count in counts.items())
        self.cost += math.ceil(micro * 1000)


class ScriptedServer:
    """Serves while it is entered. `rates` are USD a million tokens."""

    def __init__(self, script: Script, key: str, rates: Mapping[str, float] = RATES, port: int = 0) -> None:
        self.key = key
        self.rates = dict(rates)
        self.tally = Tally()
        self.requests: list[Received] = []
        self.most_at_once = 0
        self._at_once = 0
        self._port = port
        self._provider = ScriptedProvider(script)
        self._caller = Caller()

    def __enter__(self) -> ScriptedServer:
        listener = socket.create_server(("127.0.0.1", self._port))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._server = BackgroundServer(self.handle, listener, largest_body=2**27)
        return self

    def __exit__(self, *_: object) -> None:
        self._server.close()

    def accepts(self, request: web.Request, content: bytes) -> bool:
        return presented_key(request) == self.key

    def standard_path(self, request: web.Request) -> str:
        return request.path

    async def handle(self, request: web.Request) -> web.StreamResponse:
        content = await request.read()
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.requests.append(Received(request.path_qs, headers, load(content) or {}))
        if not self.accepts(request, content):
            target = find_target(request.path)
            # As real providers do, it repeats the key that it was given.
            error = (target.api if target else APIS[0]).writer.error(
                401, f"Incorrect API key provided: {presented_key(request)}"
            )
            return web.json_response(error, status=401)
        if listed := describe_models(request.path, ["scripted"]):
            return web.json_response(listed)
        self._at_once += 1
        self.most_at_once = max(self.most_at_once, self._at_once)
        try:
            reply = await self._provider.reply(self.standard_path(request), content, headers, self._caller)
            if reply.billed is not None:
                self.tally.add(reply.billed, self.rates)
            await asyncio.sleep(reply.delay)
            return await _send(reply, request)
        finally:
            self._at_once -= 1


async def _send(reply: HttpResponse, request: web.Request) -> web.StreamResponse:
    if len(reply.chunks) == 1 and not (reply.breaks or reply.stalls or reply.keep_alives):
        return web.Response(status=reply.status, headers=reply.headers, body=reply.chunks[0])
    response = web.StreamResponse(status=reply.status, headers=reply.headers)
    with suppress(ConnectionError):
        await response.prepare(request)
        async for chunk in reply.paced():
            await response.write(chunk)
    if reply.breaks and request.transport is not None:
        request.transport.close()
    return response


def main() -> None:
    parser = argparse.ArgumentParser(description="Serves a script as a model provider on 127.0.0.1.")
    parser.add_argument("script", type=Path, nargs="?")
    parser.add_argument("--key", required=True, help="the key that clients must send")
    parser.add_argument("--port", type=int, default=0)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with ScriptedServer(load_script(options.script), options.key, port=options.port) as server:
            print(server.url, flush=True)
            with suppress(KeyboardInterrupt):
                threading.Event().wait()
    except (UserError, OSError) as error:
        parser.error(str(error))
    print(server.tally)


if __name__ == "__main__":
    main()
