"""The one place where a request leaves for a provider, and where the real key is added."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import httpx

from pytest_agentbench.gateway import providers
from pytest_agentbench.gateway.routes import Route
from pytest_agentbench.gateway.scripted.provider import Caller, ScriptedProvider
from pytest_agentbench.gateway.scripted.script import load_script
from pytest_agentbench.gateway.scripted.transport import ScriptedTransport
from pytest_agentbench.gateway.visit import Visit
from pytest_agentbench.gateway.wires.base import Target

_CONNECT_SECONDS = 30
# The models' own `concurrency` is the only limit, and idle connections go before a server would drop them.
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=4)


class Upstream:
    def __init__(self) -> None:
        self._clients: dict[bool, httpx.AsyncClient] = {}
        self._scripted: dict[Path | None, ScriptedTransport] = {}

    async def send(
        self, visit: Visit, route: Route, target: Target, content: bytes, asked: Mapping[str, str]
    ) -> httpx.Response:
        """Returns once the headers are in. The caller reads the body, and closes the response."""
        model = route.model
        passed = {"user-agent": "pytest-agentbench", **target.wire.headers}
        headers = {
            name: value for name, default in passed.items() if (value := _plain(asked.get(name)) or default)
        }
        request = httpx.Request(
            "POST",
            target.wire.url(providers.base_url(model), target, model.id),
            headers={"content-type": "application/json", **headers, **providers.key_headers(model)},
            content=content,
            extensions={"timeout": {"connect": min(_CONNECT_SECONDS, model.timeout / 2)}},
        )
        if route.synthetic:
            caller = Caller(visit.grant.cell, visit.grant.seed, visit.repeats)
            return await self._transport(model.script).send(request, caller)
        return await self._client(use_proxy=not providers.is_loopback(model)).send(request, stream=True)

    async def close(self) -> None:
        for client in self._clients.values():
            await client.aclose()

    def _client(self, use_proxy: bool) -> httpx.AsyncClient:
        if use_proxy not in self._clients:
            self._clients[use_proxy] = httpx.AsyncClient(
                limits=_LIMITS, trust_env=use_proxy, verify=httpx.create_ssl_context()
            )
        return self._clients[use_proxy]

    def _transport(self, script: Path | None) -> ScriptedTransport:
        if script not in self._scripted:
            self._scripted[script] = ScriptedTransport(ScriptedProvider(load_script(script)))
        return self._scripted[script]


def _plain(value: str | None) -> str | None:
    return value if value and value.isascii() and value.isprintable() else None
