"""The one place where a request leaves for a provider, and where the real credential is added."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path

import httpx2

from pytest_agentbench.gateway.providers.base import Outgoing
from pytest_agentbench.gateway.routes import Route, provider_of
from pytest_agentbench.gateway.scripted.provider import Caller, ScriptedProvider
from pytest_agentbench.gateway.scripted.script import load_script
from pytest_agentbench.gateway.scripted.transport import ScriptedTransport
from pytest_agentbench.gateway.session import Session
from pytest_agentbench.llm.apis import counting_request
from pytest_agentbench.llm.apis.api import Target
from pytest_agentbench.llm.json_values import Object, as_count, dump, load

_CONNECT_SECONDS = 30
_COUNT_SECONDS = 30
_COUNT_KEYS = ("input_tokens", "totalTokens", "inputTokens")
_IDLE_SECONDS = 4
"""Idle connections go before a server would drop them."""
_LOOPBACK = ("all://localhost", "all://127.0.0.0/8", "all://[::1]")

_parsed = lru_cache(maxsize=256)(httpx2.URL)


class Upstream:
    def __init__(self) -> None:
        self._scripted: dict[Path | None, ScriptedTransport] = {}

    async def send(
        self,
        session: Session,
        route: Route,
        target: Target,
        body: Object,
        headers: Mapping[str, str],
        query: Mapping[str, str],
    ) -> httpx2.Response:
        """Returns once the headers are in. The caller reads the body, and closes the response."""
        model, provider = route.model, provider_of(route)
        passed = {"user-agent": "pytest-agentbench", **target.api.request.headers}
        kept = {
            name: value for name, default in passed.items() if (value := _plain(headers.get(name)) or default)
        }
        outgoing = Outgoing(target, body, kept, query)
        url = _parsed(provider.address(outgoing))
        request = httpx2.Request(
            "POST",
            url,
            headers={"content-type": "application/json", **outgoing.headers, **provider.own_headers()},
            content=dump(outgoing.body),
            extensions={"timeout": {"connect": min(_CONNECT_SECONDS, model.timeout / 2)}},
        )
        if route.synthetic:
            caller = Caller(session.grant.cell, session.grant.seed, session.repeats)
            return await self._scripted_transport(model.script).send(request, caller)
        session.redactor.add(await provider.sign(request))
        return await provider.adapt(target, await self._client.send(request, stream=True))

    async def fetch(
        self,
        session: Session,
        route: Route,
        target: Target,
        body: Object,
        headers: Mapping[str, str],
        query: Mapping[str, str],
    ) -> httpx2.Response:
        """A free request, read to its end."""
        async with asyncio.timeout(min(route.model.timeout, _COUNT_SECONDS)):
            response = await self.send(session, route, target, body, headers, query)
            try:
                await response.aread()
            finally:
                await response.aclose()
        return response

    async def count_tokens(
        self, session: Session, route: Route, target: Target, body: Object, headers: Mapping[str, str]
    ) -> int | None:
        """The provider's own count of a request's input. None if it gives none."""
        if (counter := counting_request(target.api, body, route.model.id)) is None:
            return None
        try:
            response = await self.fetch(session, route, *counter, headers, {})
        except (TimeoutError, httpx2.HTTPError):
            return None
        counted = (response.is_success and load(response.content)) or {}
        return next(filter(None, (as_count(counted.get(key)) for key in _COUNT_KEYS)), None)

    async def close(self) -> None:
        if "_client" in vars(self):
            await self._client.aclose()

    @cached_property
    def _client(self) -> httpx2.AsyncClient:
        """It takes proxies and certificates from the system. A request that it did not build gets no cookie."""
        # The models' own `concurrency` is the only limit.
        limits = httpx2.Limits(
            max_connections=None, max_keepalive_connections=32, keepalive_expiry=_IDLE_SECONDS
        )
        return httpx2.AsyncClient(limits=limits, mounts=dict.fromkeys(_LOOPBACK))

    def _scripted_transport(self, script: Path | None) -> ScriptedTransport:
        if script not in self._scripted:
            self._scripted[script] = ScriptedTransport(ScriptedProvider(load_script(script)))
        return self._scripted[script]


def _plain(value: str | None) -> str | None:
    return value if value and value.isascii() and value.isprintable() else None
