"""Answers each HTTP request: checks its key, its path and its model, and then relays or refuses it."""

from __future__ import annotations

import asyncio
import math
import re
import secrets
import time
from collections.abc import Callable

import httpx2
from aiohttp import web

from pytest_agentbench.gateway.access import (
    ANY_MODEL_PATH,
    CELL_KEY_HEADER,
    Grant,
    SessionResult,
    SessionStatus,
)
from pytest_agentbench.gateway.budget import Budget
from pytest_agentbench.gateway.client import Client
from pytest_agentbench.gateway.faults import REASON_HEADER
from pytest_agentbench.gateway.limiter import Limiter
from pytest_agentbench.gateway.model_call import ModelCall, SharedServices
from pytest_agentbench.gateway.model_list import describe_models, presented_key
from pytest_agentbench.gateway.providers.base import SignInError
from pytest_agentbench.gateway.recording import NotRecorded
from pytest_agentbench.gateway.relay import Relay
from pytest_agentbench.gateway.routes import Route, provider_of
from pytest_agentbench.gateway.session import Session
from pytest_agentbench.gateway.transfer import LARGEST_BODY
from pytest_agentbench.gateway.upstream import Upstream
from pytest_agentbench.llm.apis import APIS, find_target
from pytest_agentbench.llm.apis.api import Target
from pytest_agentbench.llm.apis.request import Output, Refusal
from pytest_agentbench.llm.json_values import Object, as_text, dump, load
from pytest_agentbench.llm.transcript import TranscriptEntry
from pytest_agentbench.redaction import Redactor
from pytest_agentbench.store.records import Purpose
from pytest_agentbench.text import clip

_DOUBLED_VERSION = re.compile(r"^/v1(?=/v1)")
"""A scripted model has one `base_url` for all SDKs, and some of them add the version themselves."""
_ANNOUNCE_SECONDS = 30


class Handler:
    """Lives on the gateway's event loop."""

    def __init__(self, budget: Budget, redactor: Redactor, on_wait: Callable[[str], None]) -> None:
        self._budget, self._redactor, self._on_wait = budget, redactor, on_wait
        self._services = SharedServices(budget, Upstream(), self._announce)
        self._limiters: dict[tuple[object, ...], Limiter] = {}
        self._announced: dict[tuple[str, str], float] = {}
        self._sessions: dict[tuple[int, Purpose], Session] = {}
        self._keys: dict[str, tuple[Session, str]] = {}

    async def grant(self, grant: Grant) -> dict[str, str]:
        if (grant.attempt, grant.purpose) in self._sessions:
            raise ValueError(f"attempt {grant.attempt} already has its keys")
        session = self._sessions[grant.attempt, grant.purpose] = Session(grant, self._redactor)
        keys = {role: f"sk-agentbench-{secrets.token_hex(20)}" for role in grant.routes}
        self._keys.update({key: (session, role) for role, key in keys.items()})
        return keys

    async def let_in(self, attempt: int, has_waited: bool) -> bool:
        """Whether the attempt's agent may start. It is better kept from starting than starved once it runs."""
        if (session := self._sessions.get((attempt, "agent"))) is None or self._budget.stopped:
            return True
        routes = session.grant.routes.values()
        if busy := next((route for route in routes if not self._limiter(route).has_room()), None):
            if has_waited:
                self._announce(busy.name, self._limiter(busy).obstacle)
            return False
        if self._budget.is_short:
            return False
        for route in routes:
            self._limiter(route).let_in(session)
        return True

    async def status(self, attempt: int) -> SessionStatus:
        session = self._sessions.get((attempt, "agent"))
        return session.status() if session else SessionStatus()

    async def take_transcript(self, attempt: int) -> list[TranscriptEntry]:
        session = self._sessions.get((attempt, "agent"))
        return session.recorder.take() if session else []

    async def offered_tools(self, attempt: int) -> list[str]:
        session = self._sessions.get((attempt, "agent"))
        return sorted(session.recorder.tools) if session else []

    async def revoke(self, attempt: int, purpose: Purpose, grace: float) -> SessionResult:
        if (session := self._sessions.pop((attempt, purpose), None)) is None:
            return SessionResult()
        session.revoked = True
        for route in session.grant.routes.values():
            self._limiter(route).cells.discard(session)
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
        if before.runs_again:
            self._budget.write_off(attempt)
        overspent = after.fault and after.fault.reason == "cell_budget"
        return SessionResult(
            after.fault if before.fault or overspent else None, after.reached_model, before.runs_again
        )

    async def close(self) -> None:
        await asyncio.gather(*(self.revoke(*held, grace=0) for held in list(self._sessions)))
        await self._services.upstream.close()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        cell_key = request.headers.get(CELL_KEY_HEADER)
        if (holder := self._keys.get(cell_key or presented_key(request))) is None:
            refusal = Refusal("this key is not one that a running cell was given.", 401)
            return _refused(find_target(request.path), refusal)
        session, role = holder
        path, implied = _DOUBLED_VERSION.sub("", request.path), {}
        if path.startswith(ANY_MODEL_PATH):
            path, implied = path.removeprefix(ANY_MODEL_PATH), {"model": session.grant.routes[role].model.id}
        # One key stands for all of a Python arm's models, so only the path tells which cloud's client this is.
        roles = session.grant.routes if cell_key else ()
        role = next((each for each in roles if _is_clouds_own(session.grant.routes[each], path)), role)
        provider = provider_of(session.grant.routes[role])
        if answer := provider.own_answer(path, presented_key(request)):
            return web.json_response(answer)
        path, named = provider.standard_path(path)
        target = find_target(path) if request.method == "POST" else None
        # A task of its own, since aiohttp's lasts as long as the connection.
        handler = asyncio.create_task(self._serve(request, path, target, named | implied, session, role))
        session.handlers.add(handler)
        handler.add_done_callback(session.handlers.discard)
        try:
            return await handler
        except Refusal as refusal:
            session.note_refusal(refusal, is_final=cell_key is not None)
            return _refused(target, refusal)

    async def _serve(
        self,
        request: web.Request,
        path: str,
        target: Target | None,
        named: Object,
        session: Session,
        role: str,
    ) -> web.StreamResponse:
        """`named` holds the model, if the path decides it."""
        if target is None:
            models = [route.model.id for route in session.grant.routes.values()]
            if request.method == "GET" and (listed := describe_models(path, models)):
                return web.json_response(listed)
            raise Refusal(
                f"only model calls are forwarded, and not {request.method} {clip(request.path, 200)}.", 404
            )
        body, endpoint, vendor = await _body(request), target.endpoint, target.api.vendor.name
        role = session.role_for(role, as_text(named.get("model") or endpoint.model or body.get("model")))
        route = session.grant.routes[role]
        client = Client(request, self._redactor, target, endpoint.stream or bool(body.get("stream")))
        if vendor not in route.wires:
            raise Refusal(
                f"model '{route.name}' takes the {route.wires[0]} format, not {vendor}'s.", reason="setup"
            )
        if endpoint.stream and vendor == "gemini" and request.query.get("alt") != "sse":
            raise Refusal(
                "streams are metered as server-sent events. Add '?alt=sse' to the address.", reason="setup"
            )
        try:
            if endpoint.output is Output.FREE:
                return await self._forward_free(session, route, target, body, client)
            call = ModelCall(self._services, session, role, target, body, client)
            return await Relay(call, self._limiter(route)).run()
        except Refusal:
            raise
        except RecursionError:
            raise Refusal("the request is nested too deeply.") from None
        except Exception as error:
            # A full disk or a fault of ours: nothing more may be spent that might not be recorded.
            sentence = self._redactor.text(f"The gateway failed: {type(error).__name__}: {error}")
            self._budget.stop(sentence)
            refusal = session.refuse("provider", sentence)
            if client.response is not None:
                return await client.fail_late(refusal.status, sentence)
            raise refusal from None

    async def _forward_free(
        self, session: Session, route: Route, target: Target, body: Object, client: Client
    ) -> web.StreamResponse:
        body, request = target.api.request.addressed(body, route.model.id), client.request
        try:
            if session.grant.replay:
                response = session.recording.answer(route, target, body)
            else:
                response = await self._services.upstream.fetch(
                    session, route, target, body, request.headers, request.query
                )
        except (TimeoutError, httpx2.HTTPError, SignInError, NotRecorded) as error:
            raise Refusal(f"the provider did not count the tokens ({type(error).__name__}).", 502) from None
        kind = response.headers.get("content-type", "")
        session.recording.add(route, target, body, response.status_code, kind, response.content)
        return await client.answer(
            response.status_code, self._redactor.data(response.content), response.headers
        )

    def _limiter(self, route: Route) -> Limiter:
        model = route.model
        if (
            key := (route.name, model.concurrency, model.retry_for, model.base_url, model.script)
        ) not in self._limiters:
            self._limiters[key] = Limiter(model)
        return self._limiters[key]

    def _announce(self, model: str, obstacle: str) -> None:
        key, now = (model, obstacle.partition(" (")[0]), time.monotonic()
        if now - self._announced.get(key, -math.inf) >= _ANNOUNCE_SECONDS:
            self._announced[key] = now
            self._on_wait(f"model '{model}' is waiting for {obstacle}")


def _is_clouds_own(route: Route, path: str) -> bool:
    provider = provider_of(route)
    return provider.own_answer(path, "") is not None or provider.standard_path(path)[0] != path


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
