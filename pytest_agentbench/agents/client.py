"""A metered model client for agents that run on the host. `cell.model()` makes one."""

from __future__ import annotations

import http.client
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from pytest_agentbench import unix_sockets
from pytest_agentbench.agents.notes import Notes
from pytest_agentbench.agents.time_limit import TimeLimit
from pytest_agentbench.errors import CellFault
from pytest_agentbench.gateway.faults import REASON_HEADER, WHOLE_HEADER, classify
from pytest_agentbench.gateway.routes import Route, preferred_api
from pytest_agentbench.jails.port_forward import loopback_address
from pytest_agentbench.llm.apis.api import Api
from pytest_agentbench.llm.apis.response import ResponseReader
from pytest_agentbench.llm.conversation import Conversation, Message, Reply, Tool
from pytest_agentbench.llm.json_values import Object, dump, load
from pytest_agentbench.store.records import DECLINED
from pytest_agentbench.text import clip

ASKS_FOR_RESPONSES = "/v1/responses"
"""In the refusal of a model that takes tools only in that format."""
_responses_only: set[tuple[str | None, str]] = set()
"""The models that have refused so, by address and id."""


@dataclass(frozen=True)
class ModelAccess:
    """How one cell reaches one of its arm's models."""

    route: Route
    key: str = field(repr=False)
    """Good at the gateway, for this cell alone."""
    gateway: Path
    """The gateway's socket, for clients on the host."""


class _Cell(Protocol):
    """As much of a `Cell` as a client needs."""

    access: Mapping[str, ModelAccess]
    notes: Notes
    time_limit: TimeLimit

    def timed_out(self) -> CellFault: ...


class ModelError(CellFault):
    """A request that its provider failed, after the gateway's retries.

    An arm may catch it and ask another model. A limit of the cell or the run is a plain `CellFault`.
    """


class Declined(ModelError):
    """A request that the provider's safety or content policy blocked."""


@contextmanager
def declining_as_no_answer(notes: Notes) -> Iterator[None]:
    """A built-in agent has not crashed when its model will not answer."""
    try:
        yield
    except Declined:
        notes.labels.setdefault(DECLINED, "yes")


class ModelClient:
    """A metered client for one of an arm's models. It keeps nothing between requests, so threads may share it."""

    def __init__(self, cell: _Cell, role: str) -> None:
        self.role = role
        self._cell = cell
        self._access = cell.access[role]

    @property
    def id(self) -> str:
        """What the provider calls the model."""
        return self._access.route.model.id

    @property
    def base_url(self) -> str:
        """The gateway's address on this machine, as the SDK of the model's API takes it."""
        return loopback_address(self._access.gateway) + preferred_api(self._access.route).vendor.base_path

    @property
    def api_key(self) -> str:
        """Good at the gateway, for this cell alone."""
        return self._access.key

    def ask(
        self,
        prompt: str,
        *,
        system: str | None = None,
        temperature: float | None = None,
        max_output: int | None = None,
    ) -> str:
        """The answer to one prompt, with no history."""
        messages = [Message("user", prompt)]
        return self.chat(messages, system=system, temperature=temperature, max_output=max_output).text

    def chat(
        self,
        messages: Sequence[Message],
        *,
        system: str | None = None,
        tools: Sequence[Tool] = (),
        temperature: float | None = None,
        max_output: int | None = None,
    ) -> Reply:
        """The model's next message. Earlier ones may have come from any model."""
        conversation = Conversation(system or "", messages, tools, temperature, max_output, self.id)
        route = self._access.route
        known = (route.model.base_url, self.id)
        api = self._api(responses=known in _responses_only)
        try:
            reader = self._exchange(api, conversation)
        except ModelError as error:
            if ASKS_FOR_RESPONSES not in error.detail or self._api(responses=True) is api:
                raise
            _responses_only.add(known)
            reader = self._exchange(self._api(responses=True), conversation)
        message = reader.message(self.id)
        calls = (
            replace(call, id=call.id or f"call_{len(messages)}_{number}")
            for number, call in enumerate(message.tool_calls)
        )
        return Reply(replace(message, tool_calls=tuple(calls)), reader.tokens, reader.finish_reason)

    def _api(self, *, responses: bool) -> Api:
        return preferred_api(self._access.route, responses=responses)

    def _exchange(self, api: Api, conversation: Conversation) -> ResponseReader:
        body = api.request.write(conversation)
        reader, limit = api.reader(body), self._cell.time_limit
        if limit.expired:
            raise self._cell.timed_out()
        try:
            with limit.asking():
                response = self._post(api, body, reader)
        except (OSError, http.client.HTTPException):
            response = None
        if limit.expired:
            raise self._cell.timed_out()
        if response and (reason := response.headers.get(REASON_HEADER)):
            raise CellFault(reason, str((reader.error or {}).get("message")).removeprefix("agentbench: "))
        if response and reader.error is not None:
            failure = classify(
                response.status, reader.error, {key.lower(): value for key, value in response.getheaders()}
            )
            raise self._failed(failure.reason, failure.detail)
        if not (response and reader.finished):
            raise self._failed("provider", "the reply broke off")
        return reader

    def _post(self, api: Api, body: Object, reader: ResponseReader) -> http.client.HTTPResponse:
        headers = {
            "authorization": f"Bearer {self._access.key}",
            "content-type": "application/json",
            WHOLE_HEADER: "1",
        }
        # The standard library's client, since httpx would add megabytes to each worker for no gain here.
        with (
            socket.socket(socket.AF_UNIX) as line,
            closing(http.client.HTTPConnection("gateway")) as connection,
        ):
            unix_sockets.connect(line, self._access.gateway)
            # A copy, since the connection closes its own as soon as it has a response that ends it.
            connection.sock = line.dup()
            with self._cell.time_limit.interrupting(lambda: line.shutdown(socket.SHUT_RDWR)):
                connection.request("POST", api.request.path(self.id), dump(body), headers)
                with connection.getresponse() as response:
                    content = response.read()
        if response.status == 200 and api.framing.content_type in response.headers.get("content-type", ""):
            splitter = api.framing.splitter()
            for event in (*splitter.feed(content), *splitter.flush()):
                reader.feed(event.data)
        else:
            reader.feed_whole(content)
            if response.status != 200 and reader.error is None:
                reader.error = {"message": content.decode(errors="replace"), **(load(content) or {})}
        return response

    def _failed(self, reason: str | None, detail: str) -> ModelError:
        detail = clip(detail, 600)
        self._cell.notes.say("error", detail, self.role)
        kind = ModelError if reason else Declined
        return kind(reason or "agent_error", f"model '{self._access.route.name}': {detail}")
