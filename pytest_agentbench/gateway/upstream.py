"""The one place where a request leaves for a provider, and where the real key is added."""

from __future__ import annotations

import ssl
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from urllib.request import getproxies, proxy_bypass

import httpx

from pytest_agentbench.gateway import providers
from pytest_agentbench.gateway.routes import Route
from pytest_agentbench.gateway.scripted.provider import Caller, ScriptedProvider
from pytest_agentbench.gateway.scripted.script import load_script
from pytest_agentbench.gateway.scripted.transport import ScriptedTransport
from pytest_agentbench.gateway.session import Session
from pytest_agentbench.llm.apis.api import Target
from pytest_agentbench.suite.models import Model

_CONNECT_SECONDS = 30
# The models' own `concurrency` is the only limit, and idle connections go before a server would drop them.
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=4)


_parsed = lru_cache(maxsize=256)(httpx.URL)


class Upstream:
    """Uses httpx's transports without its client, which would keep one cell's cookies and is slower."""

    def __init__(self) -> None:
        self._pools: dict[str, httpx.AsyncHTTPTransport] = {}
        self._scripted: dict[Path | None, ScriptedTransport] = {}

    async def send(
        self, session: Session, route: Route, target: Target, content: bytes, asked: Mapping[str, str]
    ) -> httpx.Response:
        """Returns once the headers are in. The caller reads the body, and closes the response."""
        model = route.model
        passed = {"user-agent": "pytest-agentbench", **target.api.request.headers}
        headers = {
            name: value for name, default in passed.items() if (value := _plain(asked.get(name)) or default)
        }
        request = httpx.Request(
            "POST",
            _parsed(target.api.request.url(providers.base_url(model), target.endpoint, model.id)),
            headers={"content-type": "application/json", **headers, **providers.key_headers(model)},
            content=content,
            extensions={"timeout": {"connect": min(_CONNECT_SECONDS, model.timeout / 2)}},
        )
        if route.synthetic:
            caller = Caller(session.grant.cell, session.grant.seed, session.repeats)
            return await self._scripted_transport(model.script).send(request, caller)
        return await self._pool(model).handle_async_request(request)

    async def close(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()

    def _pool(self, model: Model) -> httpx.AsyncHTTPTransport:
        address = providers.base_url(model)
        if address not in self._pools:
            url = _parsed(address)
            proxy = None if providers.is_loopback(model) else _proxy_for(url)
            # Loading certificates is slow, and plain HTTP has no use for them.
            verify = url.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self._pools[address] = httpx.AsyncHTTPTransport(verify=verify, limits=_LIMITS, proxy=proxy)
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
