"""Answers each HTTP request: checks its key, its path and its model, and then relays or refuses it."""

from __future__ import annotations

import asyncio
import re
import secrets

import httpx
from aiohttp import web

from pytest_agentbench.gateway.access import Grant, SessionResult
from pytest_agentbench.gateway.client import Client
from pytest_agentbench.gateway.faults import REASON_HEADER
from pytest_agentbench.gateway.limiter import Limiter
from pytest_agentbench.gateway.model_list import describe_models, presented_key
from pytest_agentbench.gateway.relay import LARGEST_BODY, Relay
from pytest_agentbench.gateway.routes import Route
from pytest_agentbench.gateway.session import Session
from pytest_agentbench.gateway.upstream import Upstream
from pytest_agentbench.llm.apis import APIS, find_target
from pytest_agentbench.llm.apis.api import Target
from pytest_agentbench.llm.apis.request import Refusal
from pytest_agentbench.llm.json_values import Object, as_text, dump, load
from pytest_agentbench.llm.transcript import TranscriptEntry
from pytest_agentbench.store.records import Purpose
from pytest_agentbench.text import Redactor, clip

_DOUBLED_VERSION = re.compile(r"^/v1(?=/v1)")
"""A scripted model has one `base_url` for all SDKs, and some of them add the version themselves."""


class Handler:
    """Lives on the gateway's event loop."""

    def __init__(self, limiter: Limiter, redactor: Redactor) -> None:
        self._limiter = limiter
        self._redactor = redactor
        self._upstream = Upstream()
        self._sessions: dict[tuple[int, Purpose], Session] = {}
        self._keys: dict[str, tuple[Session, str]] = {}

    async def grant(self, grant: Grant) -> dict[str, str]:
        if (grant.attempt, grant.purpose) in self._sessions:
            raise ValueError(f"attempt {grant.attempt} already has its keys")
        session = self._sessions[grant.attempt, grant.purpose] = Session(grant, self._redactor)
        keys = {role: f"sk-agentbench-{secrets.token_hex(20)}" for role in grant.routes}
        self._keys.update({key: (session, role) for role, key in keys.items()})
        return keys

    async def take_transcript(self, attempt: int) -> list[TranscriptEntry]:
        session = self._sessions.get((attempt, "agent"))
        return session.recorder.take() if session else []

    async def revoke(self, attempt: int, purpose: Purpose, grace: float) -> SessionResult:
        if (session := self._sessions.pop((attempt, purpose), None)) is None:
            return SessionResult()
        session.revoked = True
        self._keys = {key: holder for key, holder in self._keys.items() if holder[0] is not session}
        # What happens to requests that the agent has walked away from is no part of its outcome.
        before = session.result()
        if session.in_flight:
            await asyncio.wait(session.in_flight, timeout=grace)
        for handler in session.handlers:
            handler.cancel()
        if session.handlers:
            await asyncio.wait(session.handlers)
        after = session.result()
        return SessionResult(before.fault and after.fault, after.reached_model)

    async def close(self) -> None:
        await asyncio.gather(*(self.revoke(*held, grace=0) for held in list(self._sessions)))
        await self._upstream.close()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        target = find_target(_DOUBLED_VERSION.sub("", request.path)) if request.method == "POST" else None
        try:
            if (holder := self._keys.get(presented_key(request))) is None:
                raise Refusal("this key is not one that a running cell was given.", 401)
            session, role = holder
            # A task of its own, since aiohttp's lasts as long as the connection.
            handler = asyncio.create_task(self._serve(request, target, session, role))
            session.handlers.add(handler)
            handler.add_done_callback(session.handlers.discard)
            return await handler
        except Refusal as refusal:
            return _refused(target, refusal)

    async def _serve(
        self, request: web.Request, target: Target | None, session: Session, role: str
    ) -> web.StreamResponse:
        if target is None:
            models = [route.model.id for route in session.grant.routes.values()]
            if request.method == "GET" and (listed := describe_models(request.path, models)):
                return web.json_response(listed)
            raise Refusal(
                f"only model calls are forwarded, and not {request.method} {clip(request.path, 200)}.", 404
            )
        body = await _body(request)
        role = session.role_for(role, target.endpoint.model or as_text(body.get("model")))
        route, client = session.grant.routes[role], Client(request, self._redactor)
        if target.api.vendor.name not in route.wires:
            raise Refusal(
                f"model '{route.name}' takes the {route.wires[0]} format, not {target.api.vendor.name}'s."
            )
        if target.endpoint.stream and request.query.get("alt") != "sse":
            raise Refusal("streams are metered as server-sent events. Add '?alt=sse' to the address.")
        try:
            if target.endpoint.free:
                return await self._forward_free(session, route, target, body, client)
            return await Relay(self._limiter, self._upstream, session, role, target, body, client).run()
        except Refusal:
            raise
        except RecursionError:
            raise Refusal("the request is nested too deeply.") from None
        except Exception as error:
            # A full disk or a fault of ours: nothing more may be spent that might not be recorded.
            sentence = self._redactor.text(f"The gateway failed: {type(error).__name__}: {error}")
            self._limiter.stop(sentence)
            if client.stream is not None:
                client.cut()
            raise session.refuse("provider", sentence) from None

    async def _forward_free(
        self, session: Session, route: Route, target: Target, body: Object, client: Client
    ) -> web.StreamResponse:
        content = dump(target.api.request.addressed(body, route.model.id))
        try:
            async with asyncio.timeout(route.model.timeout):
                response = await self._upstream.send(session, route, target, content, client.request.headers)
                try:
                    await response.aread()
                finally:
                    await response.aclose()
        except (TimeoutError, httpx.HTTPError) as error:
            raise Refusal(f"the provider did not count the tokens ({type(error).__name__}).", 502) from None
        return await client.answer(response.status_code, response.content, response.headers)


async def _body(request: web.Request) -> Object:
    try:
        body = load(await request.read())
    except web.HTTPRequestEntityTooLarge:
        raise Refusal(f"the request is over {LARGEST_BODY // 2**20} MB.", 413) from None
    except (ConnectionError, web.RequestPayloadError):
        raise Refusal("the request's body was cut short or damaged.") from None
    if body is None:
        raise Refusal("the request's body must be a JSON object.")
    return body


def _refused(target: Target | None, refusal: Refusal) -> web.Response:
    api = target.api if target else APIS[0]
    body = dump(api.writer.error(refusal.status, f"agentbench: {refusal}"))
    headers = {"x-should-retry": "false"} | ({REASON_HEADER: refusal.reason} if refusal.reason else {})
    return web.Response(status=refusal.status, body=body, content_type="application/json", headers=headers)
