"""A metered model client for agents that run on the host. `cell.model()` makes one."""

from __future__ import annotations

import http.client
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from pytest_agentbench.agents.notes import Notes
from pytest_agentbench.errors import CellFault
from pytest_agentbench.gateway.faults import REASON_HEADER, classify
from pytest_agentbench.gateway.routes import Route, preferred_api
from pytest_agentbench.jails.port_forward import loopback_address
from pytest_agentbench.llm.apis.response import ResponseReader
from pytest_agentbench.llm.conversation import Conversation, Message, Reply, Tool
from pytest_agentbench.llm.json_values import Object, dump
from pytest_agentbench.llm.sse import EventSplitter
from pytest_agentbench.text import clip

_CHUNK = 2**16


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

    @property
    def seconds_left(self) -> float: ...
    def timed_out(self) -> CellFault: ...


class ModelError(CellFault):
    """A request that its provider failed, after the gateway's retries.

    An arm may catch it and ask another model. A limit of the cell or the run is a plain `CellFault`.
    """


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
        try:
            reader = self._exchange(preferred_api(self._access.route).request.write(conversation))
        except TimeoutError:
            raise self._cell.timed_out() from None
        except (OSError, http.client.HTTPException):
            raise self._failed("provider", "the reply broke off") from None
        message = reader.message(self.id)
        calls = (
            replace(call, id=call.id or f"call_{len(messages)}_{number}")
            for number, call in enumerate(message.tool_calls)
        )
        return Reply(replace(message, tool_calls=tuple(calls)), reader.tokens, reader.finish_reason)

    def _exchange(self, body: Object) -> ResponseReader:
        api = preferred_api(self._access.route)
        reader = api.reader(body)
        # The standard library's client, since httpx would add megabytes to each worker for no gain here.
        with (
            socket.socket(socket.AF_UNIX) as line,
            closing(http.client.HTTPConnection("gateway")) as connection,
        ):
            # Connected before it has a timeout, so that it waits its turn if the gateway's backlog is full.
            line.connect(str(self._access.gateway))
            line.settimeout(self._cell.seconds_left)
            connection.sock = line
            connection.request("POST", api.request.path(self.id), dump(body), self._headers())
            with connection.getresponse() as response:
                if response.status == 200 and "event-stream" in response.headers.get("content-type", ""):
                    for data in self._events(response, line):
                        reader.feed(data)
                else:
                    whole = response.read()
                    reader.feed_whole(whole)
                    if response.status != 200 and reader.error is None:
                        reader.error = {"message": whole.decode(errors="replace")}
        if reason := response.headers.get(REASON_HEADER):
            raise CellFault(reason, str((reader.error or {}).get("message")).removeprefix("agentbench: "))
        if reader.error is not None:
            failure = classify(response.status, reader.error, {})
            raise self._failed(failure.reason or "agent_error", failure.detail)
        if not reader.finished:
            raise self._failed("provider", "the reply broke off")
        return reader

    def _events(self, response: http.client.HTTPResponse, line: socket.socket) -> Iterator[bytes]:
        splitter = EventSplitter()
        while chunk := response.read1(_CHUNK):
            yield from (event.data for event in splitter.feed(chunk))
            if not response.isclosed():
                line.settimeout(self._cell.seconds_left)
        yield from (event.data for event in splitter.flush())

    def _headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self._access.key}", "content-type": "application/json"}

    def _failed(self, reason: str, detail: str) -> ModelError:
        detail = clip(detail, 600)
        self._cell.notes.say("error", detail, self.role)
        return ModelError(reason, f"model '{self._access.route.name}': {detail}")
