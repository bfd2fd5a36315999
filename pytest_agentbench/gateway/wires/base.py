"""What every wire format does, and the steps that they share."""

from __future__ import annotations

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum, auto
from typing import Any, ClassVar
from urllib.parse import urlsplit

from pytest_agentbench.errors import AgentbenchError
from pytest_agentbench.gateway.routes import OUTPUT_LIMITS, PROVIDER_TOOL_CALLS, Route
from pytest_agentbench.gateway.shapes import Object, as_count, as_object, as_text, dump, load, merged
from pytest_agentbench.gateway.sse import encode_event
from pytest_agentbench.store.records import Tokens
from pytest_agentbench.text import encodable

TEMPLATE_TOKENS = 256
"""Allows for what a provider's chat template adds to any request."""
TOOL_PREAMBLE_TOKENS = 4096
"""Allows for the instructions that a provider adds to a request with tools."""
IMAGE_TOKENS = 50_000
KEPT_CHARACTERS = 64_000
_KEPT_TOOL_CALLS = 1000


class Refusal(AgentbenchError):
    """A request that the gateway does not forward."""

    def __init__(self, message: str, status: int = 400, reason: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason


class Extra(Enum):
    """Input whose tokens are not bounded by its bytes."""

    IMAGE = auto()
    UNSEEN = auto()
    """A document, a link, or history that the provider keeps."""
    AUDIO = auto()


@dataclass(frozen=True, slots=True)
class Target:
    """What a request's path asks for."""

    wire: Wire
    action: str
    free: bool = False
    model: str | None = None
    """Where the path names it, and not the body."""
    stream: bool = False


@dataclass(frozen=True, slots=True)
class Call:
    """A request as it goes to the provider, and the most that it can use."""

    body: Object
    content: bytes
    input_tokens: int
    output_tokens: int
    provider_calls: int
    system_hash: str | None
    follows_tool: bool
    """A model may well have nothing to add to a tool's result."""


@dataclass(slots=True)
class Reader(ABC):
    """What a reply has told so far. Its size is bounded, however long the reply."""

    served: str | None = None
    tokens: Tokens = field(default_factory=Tokens)
    charge: Decimal | None = None
    """USD, where the provider states it."""
    provider_calls: int = 0
    finish_reason: str | None = None
    finished: bool = False
    has_content: bool = False
    error: Object | None = None
    tool_calls: list[str] = field(default_factory=list)
    text: str = ""
    """The start of the reply's text, and of its tool calls' arguments."""

    @abstractmethod
    def read(self, reply: Object) -> None:
        """Reads a reply that came whole."""

    @abstractmethod
    def read_event(self, event: Object) -> bool:
        """Reads one event of a stream, and tells whether the client is to get it."""

    def feed(self, data: bytes) -> bool:
        if not data or (event := load(data)) is None:
            return True
        self._read_error(event)
        return self.read_event(event)

    def feed_whole(self, data: bytes) -> None:
        if (reply := load(data)) is not None:
            self._read_error(reply)
            self.read(reply)

    def _read_error(self, reply: Object) -> None:
        if error := reply.get("error"):
            self.error = as_object(error) or {"message": str(error)}

    def _said(self, text: object) -> None:
        if text and isinstance(text, str):
            self.has_content = True
            if len(self.text) < KEPT_CHARACTERS:
                self.text += text

    def _called(self, name: object) -> None:
        self.has_content = True
        if len(self.tool_calls) < _KEPT_TOOL_CALLS:
            self.tool_calls.append(as_text(name))
            self._said(f"\n[{as_text(name)}] ")


class Wire(ABC):
    name: ClassVar[str]
    family: ClassVar[str]
    """The API that it belongs to, as in `Route.wires`."""
    history: ClassVar[str]
    """The key that holds the conversation."""
    paths: ClassVar[Mapping[str, bool]] = {}
    """What may follow `/v1/`, and whether it is free."""
    headers: ClassVar[Mapping[str, str | None]] = {}
    """The client's headers that the provider gets, each with its default."""
    setting_paths: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """Where the settings that all formats share go in this one."""
    standard_rate: ClassVar[Mapping[str, tuple[object, ...]]] = {}
    """Keys that can choose another rate or another model, and the values that do not."""

    def target(self, path: str) -> Target | None:
        action = path.removeprefix("/v1/")
        return Target(self, action, free=self.paths[action]) if action in self.paths else None

    def url(self, base: str, target: Target, model_id: str) -> str:
        return f"{base}{'' if urlsplit(base).path else '/v1'}/{target.action}"

    def addressed(self, body: Object, model_id: str) -> Object:
        """The body, naming the model as the provider knows it."""
        return body | {"model": model_id}

    def prepare(self, body: Object, route: Route) -> Call:
        """Applies the suite's settings, and makes sure that the request's cost has a bound."""
        body = merged(self.addressed(body, route.model.id), self._settings(route.model.settings))
        self._refuse_other_rates(body, route)
        uses_provider_tools = self._check_provider_tools(body, route)
        extras = list(self.extras(body))
        if Extra.AUDIO in extras and route.paid:
            raise Refusal("audio has rates of its own, which the ledger does not know. Send text or images.")
        body = {key: value for key, value in body.items() if key not in route.unsupported} | dict(
            route.pinned
        )
        output_tokens = self.limit_output(body, route)
        content = dump(body)
        # No tokenizer makes more tokens than there are bytes.
        input_tokens = len(content) + TEMPLATE_TOKENS + (TOOL_PREAMBLE_TOKENS if body.get("tools") else 0)
        if uses_provider_tools or Extra.UNSEEN in extras:
            input_tokens = max(input_tokens, route.context_window)
        elif extras:
            input_tokens = max(
                input_tokens, min(input_tokens + IMAGE_TOKENS * len(extras), route.context_window)
            )
        system = self.system(body)
        return Call(
            body,
            content,
            input_tokens,
            output_tokens,
            PROVIDER_TOOL_CALLS if uses_provider_tools else 0,
            hashlib.sha256(encodable(system).encode()).hexdigest()[:16] if system else None,
            self.follows_tool(body),
        )

    @abstractmethod
    def limit_output(self, body: Object, route: Route) -> int:
        """Gives the body an output limit if it has none, and returns the most tokens that can come back."""

    @abstractmethod
    def provider_tools(self, body: Object) -> Iterable[str]:
        """The tools in the request that the provider would run itself."""

    @abstractmethod
    def extras(self, body: Object) -> Iterator[Extra]: ...

    @abstractmethod
    def system(self, body: Object) -> str: ...

    @abstractmethod
    def follows_tool(self, body: Object) -> bool: ...

    @abstractmethod
    def reader(self, asked: Object) -> Reader:
        """A reader for the reply to a request that the client wrote as `asked`."""

    def error(self, status: int, message: str) -> Object:
        """An error as this format's SDKs expect it."""
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": status}}

    def error_event(self, status: int, message: str) -> bytes:
        return encode_event(self.error(status, message))

    def _settings(self, settings: Mapping[str, Any]) -> Object:
        placed: Object = {}
        for key, value in settings.items():
            *parents, last = self.setting_paths.get("max_tokens" if key in OUTPUT_LIMITS else key, (key,))
            place = placed
            for parent in parents:
                place[parent] = place = dict(as_object(place.get(parent)))
            place[last] = as_object(place.get(last)) | value if isinstance(value, dict) else value
        return placed

    def _refuse_other_rates(self, body: Object, route: Route) -> None:
        if not route.paid:
            return
        for key, standard in self.standard_rate.items():
            priced_by_suite = key in route.model.settings and route.model.price is not None
            if body.get(key) and body[key] not in standard and not priced_by_suite:
                raise Refusal(
                    f"'{key}' changes what a request costs. Leave it out, or put it in the settings of"
                    f" model '{route.name}' and give that model its price."
                )

    def _check_provider_tools(self, body: Object, route: Route) -> bool:
        tools = list(self.provider_tools(body))
        allowed = {_tool_family(name) for name in route.model.provider_tools}
        for tool in tools:
            if _tool_family(tool) not in allowed:
                raise Refusal(
                    f"the provider would run the tool '{tool}' itself, outside the jail. Turn it off, or"
                    f" list it under provider_tools of model '{route.name}'."
                )
        return bool(tools)


def limit_of(holder: Object, key: str, default: int) -> int:
    """The limit under `key`, which is set to `default` unless it is a positive number."""
    holder[key] = limit = as_count(holder.get(key)) or default
    return limit


def copies(holder: Object, *keys: str) -> int:
    """How many replies are asked for."""
    for key in keys:
        if holder.get(key) is not None and not as_count(holder[key]):
            raise Refusal(f"'{key}' must be a positive whole number.")
    return max(as_count(holder.get(key)) or 1 for key in keys)


def _tool_family(name: str) -> str:
    """One name for `web_search`, `webSearch`, `web_search_preview` and `web_search_20250305`."""
    return re.sub(r"_preview|[_\d]", "", name.lower())
