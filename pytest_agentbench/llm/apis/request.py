"""What every API's request format does, and the steps that they share."""

from __future__ import annotations

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ClassVar
from urllib.parse import urlsplit

from pytest_agentbench.errors import AgentbenchError
from pytest_agentbench.llm.conversation import Conversation, Message, Tool, ToolCall
from pytest_agentbench.llm.json_values import Object, as_count, as_number, as_object, as_text

OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
"""The names under which a suite's `settings` may give an output limit."""


class Refusal(AgentbenchError):
    """A request that the gateway does not forward."""

    def __init__(self, message: str, status: int = 400, reason: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason


class Attachment(Enum):
    """Input whose tokens are not bounded by its bytes."""

    IMAGE = auto()
    UNSEEN = auto()
    """A document, a link, or history that the provider keeps."""
    AUDIO = auto()


class Output(Enum):
    """What an endpoint gives back."""

    REPLY = auto()
    SUMMARY = auto()
    """Billed output that takes no limit, and is no turn of the conversation."""
    NONE = auto()
    """Only the input is billed."""
    FREE = auto()


@dataclass(frozen=True, slots=True)
class Endpoint:
    """What a request's path asks for."""

    action: str
    output: Output = Output.REPLY
    model: str | None = None
    """Where the path names it, and not the body."""
    stream: bool = False


class RequestFormat(ABC):
    history: ClassVar[str]
    """The key that holds the conversation."""
    endpoints: ClassVar[Mapping[str, Endpoint]]
    """By what follows `/v1/`. The first is the one that takes what `write` gives."""
    headers: ClassVar[Mapping[str, str | None]] = {}
    """The client's headers that the provider gets, each with its default."""
    setting_paths: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """Where the settings that all formats share go in this one."""
    standard_rate: ClassVar[Mapping[str, tuple[object, ...]]] = {}
    """Keys that can choose another rate or another model, and the values that do not."""
    joins_turns: ClassVar[bool] = False
    """Whether a tool's result and the user's next words share one turn."""
    needs_limit: ClassVar[bool] = False
    """Whether a request must have an output limit."""

    def endpoint(self, path: str) -> Endpoint | None:
        return self.endpoints.get(path.removeprefix("/v1/"))

    def url(self, base: str, endpoint: Endpoint, model_id: str) -> str:
        return f"{base}{'' if urlsplit(base).path else '/v1'}/{endpoint.action}"

    def path(self, model_id: str) -> str:
        """Where a client sends what `write` gives."""
        return self.url("", next(iter(self.endpoints.values())), model_id)

    @abstractmethod
    def write(self, conversation: Conversation) -> Object:
        """A request for a streamed reply."""

    def read(self, body: Object) -> Conversation:
        return Conversation(
            self.system(body),
            list(self.messages(body)),
            tuple(self.tools(body)),
            as_number(self._setting(body, "temperature")),
            self.output_limit(body),
        )

    @abstractmethod
    def system(self, body: Object) -> str:
        """The instructions that open the conversation. Later ones are among its messages."""

    @abstractmethod
    def messages(self, body: Object) -> Iterator[Message]:
        """A result `answers` a call that has only what the request tells: an id, a name or both."""

    @abstractmethod
    def tools(self, body: Object) -> Iterator[Tool]: ...

    def continues(self, body: Object) -> bool:
        """Whether the provider keeps the earlier messages, so that all of these are new."""
        return False

    @abstractmethod
    def provider_tools(self, body: Object) -> Iterator[str]:
        """The tools in the request that the provider would run itself."""

    @abstractmethod
    def attachments(self, body: Object) -> Iterator[Attachment]: ...

    def other_rates(self, body: Object) -> Iterator[str]:
        """The keys by which the request leaves the model's standard rates."""
        return (key for key, usual in self.standard_rate.items() if body.get(key) and body[key] not in usual)

    def addressed(self, body: Object, model_id: str) -> Object:
        """A copy of the body, naming the model as the provider knows it."""
        return body | {"model": model_id}

    def placed(self, settings: Mapping[str, Any]) -> Object:
        """A suite's settings, each where this format has it."""
        placed: Object = {}
        for key, value in settings.items():
            self._set(placed, "max_tokens" if key in OUTPUT_LIMITS else key, value)
        return placed

    def ask_for_usage(self, body: Object) -> None:  # noqa: B027
        """Makes sure that the reply will tell what it used."""

    def output_limit(self, body: Object) -> int | None:
        return as_count(self._setting(body, "max_tokens")) or None

    def set_output_limit(self, body: Object, limit: int, at_vendor: bool) -> None:
        """`at_vendor` says that it goes to the API's own host, and not to a server that imitates it."""
        self._set(body, "max_tokens", limit)

    def least_output(self, body: Object) -> int:
        """The lowest output limit that the request may have."""
        return 1

    def counting(self, body: Object) -> tuple[Endpoint, Object] | None:
        """A free request for the count of this one's input tokens."""
        return None

    def unsupported(self, body: Object, headers: Mapping[str, str]) -> Iterator[str]:
        """The keys that the client's version of the API no longer has."""
        return iter(())

    def thinking_budget(self, body: Object) -> int:
        """Tokens that may come on top of the output limit."""
        return 0

    def copies(self, body: Object) -> int:
        """How many replies are asked for."""
        return 1

    def _setting(self, body: Object, name: str) -> object:
        value: object = body
        for key in self.setting_paths.get(name, (name,)):
            value = as_object(value).get(key)
        return value

    def _set(self, place: Object, name: str, value: object) -> None:
        *parents, last = self.setting_paths.get(name, (name,))
        for parent in parents:
            place[parent] = place = dict(as_object(place.get(parent)))
        place[last] = as_object(place.get(last)) | value if isinstance(value, dict) else value


def count_of(holder: Object, *keys: str) -> int:
    """The largest of the counts under these keys, or 1."""
    for key in keys:
        if holder.get(key) is not None and not as_count(holder[key]):
            raise Refusal(f"'{key}' must be a positive whole number.")
    return max(as_count(holder.get(key)) or 1 for key in keys)


def tool_from(declared: Object, *schema_keys: str) -> Tool:
    schema = next(filter(None, map(declared.get, schema_keys)), None)
    return Tool(as_text(declared.get("name")), as_text(declared.get("description")), as_object(schema))


def declaration(tool: Tool, schema_key: str) -> Object:
    return {"name": tool.name, "description": tool.description, schema_key: dict(tool.parameters)}


def result_for(call_id: object, text: str, name: object = "", failed: bool = False) -> Message:
    return Message.result(ToolCall(as_text(call_id), as_text(name), None), text, failed=failed)


def whole_replies(messages: Iterable[Message]) -> Iterator[Message]:
    """Joins a model's neighbouring messages, for the APIs whose history holds one reply in several parts."""
    reply = None
    for message in messages:
        if message.role == "model" and reply:
            reply = Message("model", reply.text + message.text, reply.tool_calls + message.tool_calls)
        elif message.role == "model":
            reply = message
        else:
            yield from filter(None, (reply, message))
            reply = None
    if reply:
        yield reply


def alternating(turns: Iterable[tuple[str, list[Object]]], key: str) -> list[Object]:
    """Joins neighbours of one role and drops empty turns, for the APIs that take neither."""
    joined: list[Object] = []
    for role, parts in turns:
        if joined and joined[-1]["role"] == role:
            joined[-1][key] += parts
        elif parts:
            joined.append({"role": role, key: parts})
    return joined


def portable_id(call: ToolCall, model_id: str) -> str:
    """Returns an id that this model's provider takes, whichever one made the call."""
    if (call.id and call.model and call.model == model_id) or re.fullmatch(r"[A-Za-z0-9_-]{1,40}", call.id):
        return call.id
    return f"call_{hashlib.sha256(ascii(call.id).encode()).hexdigest()[:24]}"
