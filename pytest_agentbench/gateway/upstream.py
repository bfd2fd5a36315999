"""The one place where a request leaves for a provider, and where the real credential is added."""

from __future__ import annotations

import asyncio
import ssl
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from urllib.request import getproxies, proxy_bypass

import httpx

from pytest_agentbench.gateway.direct_transport import DirectTransport
from pytest_agentbench.gateway.providers.base import Outgoing, Provider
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

_parsed = lru_cache(maxsize=256)(httpx.URL)


class Upstream:
    """Uses httpx's transports without its client, which would keep one cell's cookies and is slower."""

    def __init__(self) -> None:
        self._pools: dict[str, httpx.AsyncBaseTransport] = {}
        self._scripted: dict[Path | None, ScriptedTransport] = {}

    async def send(
        self,
        session: Session,
        route: Route,
        target: Target,
        body: Object,
        headers: Mapping[str, str],
        query: Mapping[str, str],
    ) -> httpx.Response:
        """Returns once the headers are in. The caller reads the body, and closes the response."""
        model, provider = route.model, provider_of(route)
        passed = {"user-agent": "pytest-agentbench", **target.api.request.headers}
        kept = {
            name: value for name, default in passed.items() if (value := _plain(headers.get(name)) or default)
        }
        outgoing = Outgoing(target, body, kept, query)
        url = _parsed(provider.address(outgoing))
        request = httpx.Request(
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
        return await provider.adapt(target, await self._pool(provider).handle_async_request(request))

    async def fetch(
        self,
        session: Session,
        route: Route,
        target: Target,
        body: Object,
        headers: Mapping[str, str],
        query: Mapping[str, str],
    ) -> httpx.Response:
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
        except (TimeoutError, httpx.HTTPError):
            return None
        counted = (response.is_success and load(response.content)) or {}
        return next(filter(None, (as_count(counted.get(key)) for key in _COUNT_KEYS)), None)

    async def close(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()

    def _pool(self, provider: Provider) -> httpx.AsyncBaseTransport:
        if (address := provider.base_url) not in self._pools:
            url = _parsed(address)
            # Loading certificates is slow, and plain HTTP has no use for them.
            verify = (
                httpx.create_ssl_context()
                if url.scheme == "https"
                else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            )
            if proxy := None if provider.is_loopback else _proxy_for(url):
                # Unlike aiohttp, it speaks SOCKS too. The models' own `concurrency` is the only limit.
                limits = httpx.Limits(
                    max_connections=None, max_keepalive_connections=32, keepalive_expiry=_IDLE_SECONDS
                )
                self._pools[address] = httpx.AsyncHTTPTransport(verify=verify, limits=limits, proxy=proxy)
            else:
                self._pools[address] = DirectTransport(verify, _IDLE_SECONDS)
        return self._pools[address]

    def _scripted_transport(self, script: Path | None) -> ScriptedTransport:
        if script not in self._scripted:
            self._scripted[script] = ScriptedTransport(ScriptedProvider(load_script(script)))
        return self._scripted[script]


def _proxy_for(url: httpx.URL) -> str | None:
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _plain(value: str | None) -> str | None:
    return value if value and value.isascii() and value.isprintable() else None
