"""What every API's response format does: a reader for the client's side, and a writer for the provider's."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import ClassVar

from pytest_agentbench.llm.conversation import Message, ToolCall
from pytest_agentbench.llm.json_values import Object, as_object, as_text, dump, load, text_of
from pytest_agentbench.llm.sse import encode_event
from pytest_agentbench.llm.tokens import Tokens

_MOST_CALLS = 1000
_SHORT_RESULT = 2000
_CUT = ("length", "max_tokens", "max_output_tokens", "MAX_TOKENS")
_STANDARD_RATES = ("", "default", "standard", "auto", "global", "not_available", "on_demand")


@dataclass(slots=True)
class _PartialCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    freeform: bool = False
    extra: Object = field(default_factory=dict)
    result: str | None = None
    """Of a tool that the provider ran."""
    failed: bool = False


class ResponseReader(ABC):
    """What a reply has told so far."""

    def __init__(self, asked: Object, room: float = math.inf) -> None:
        """`asked` is the request as the client wrote it. Text past `room` characters is counted and not kept."""
        self.asked = asked
        self.served: str | None = None
        self.tokens = Tokens()
        self.charge: Decimal | None = None
        """USD, where the provider states it."""
        self.rate: dict[str, str] = {}
        """What it was served at, where that is not the standard: such as `service_tier: priority`."""
        self.other_models: list[tuple[str, Tokens]] = []
        """What further models used for it, such as an advisor."""
        self.provider_calls = 0
        self.finish_reason: str | None = None
        self.finished = False
        self.has_content = False
        self.error: Object | None = None
        self._text_room = self._argument_room = self._reasoning_room = self._result_room = room
        self._text: list[str] = []
        self._calls: dict[object, _PartialCall] = {}
        self._reasoning: dict[object, Object] = {}

    def feed(self, data: bytes) -> bool:
        """Reads one event of a stream, and tells whether the client is to get it."""
        if not data or (event := load(data)) is None:
            return True
        self._read_error(event)
        self._read_event(event)
        return self._is_wanted(event)

    def feed_whole(self, data: bytes) -> None:
        """Reads a reply that was not streamed."""
        if (reply := load(data)) is not None:
            self._read_error(reply)
            self._read_whole(reply)

    @property
    def cut_off(self) -> bool:
        """Whether it ended at an output limit."""
        return self.finish_reason in _CUT

    def message(self, model_id: str = "") -> Message:
        """Of the first reply, where several were asked for."""
        calls = tuple(
            replace(
                replace(
                    call_from(call.id, call.name, "".join(call.arguments), call.freeform),
                    model=model_id,
                    extra=call.extra,
                ),
                result=call.result,
                failed=call.failed,
            )
            for call in self._calls.values()
        )
        reasoning = {model_id: list(self._reasoning.values())} if self._reasoning else {}
        return Message("model", "".join(self._text), calls, reasoning=reasoning)

    @abstractmethod
    def _read_whole(self, reply: Object) -> None: ...

    @abstractmethod
    def _read_event(self, event: Object) -> None: ...

    def _is_wanted(self, event: Object) -> bool:
        return True

    def _read_error(self, reply: Object) -> None:
        if error := reply.get("error"):
            self.error = as_object(error) or {"message": str(error)}

    def _note_rate(self, **named: object) -> None:
        for key, value in named.items():
            if (word := as_text(value).lower().removeprefix("on_demand_")[:40]) not in _STANDARD_RATES:
                self.rate[key] = word
            elif word:
                self.rate.pop(key, None)

    def _add_text(self, text: object) -> None:
        if text and isinstance(text, str):
            self.has_content = True
            if self._text_room > 0:
                self._text_room -= len(text)
                self._text.append(text)

    def _add_call(
        self,
        place: object,
        id: object = "",
        name: object = "",
        arguments: object = "",
        freeform: bool = False,
    ) -> None:
        """Starts the call at this place in the reply, or adds to it."""
        self.has_content = True
        if place in self._calls or len(self._calls) < _MOST_CALLS:
            call = self._calls.setdefault(place, _PartialCall(freeform=freeform))
            call.id, call.name = call.id or as_text(id), call.name or as_text(name)
            if self._argument_room > 0:
                self._argument_room -= len(as_text(arguments))
                call.arguments.append(as_text(arguments))

    def _add_result(self, id: object, result: object, failed: bool) -> None:
        """Notes what a tool that the provider ran gave back to the call with this id."""
        for call in self._calls.values():
            if call.id == id:
                text = text_of(result) or (dump(result).decode() if result else "")
                call.result, call.failed = text if self._result_room > 0 else text[:_SHORT_RESULT], failed
                self._result_room -= len(text)

    def _add_reasoning(self, place: object, piece: Object, *streamed: str) -> None:
        """The values under the `streamed` keys come in parts."""
        if self._reasoning_room > 0:
            whole = self._reasoning.setdefault(place, {})
            for key, value in piece.items():
                self._reasoning_room -= len(as_text(value)) + 1
                whole[key] = as_text(whole.get(key)) + as_text(value) if key in streamed else value


def call_from(id: object, name: object, arguments: object, freeform: bool = False) -> ToolCall:
    """A `freeform` tool takes plain text, which becomes its one argument, `input`."""
    if freeform:
        return ToolCall(as_text(id), as_text(name), {"input": as_text(arguments)})
    return ToolCall.parse(as_text(id), as_text(name), as_text(arguments))


@dataclass(frozen=True, slots=True)
class Completion:
    """A reply, as a provider has it before it is written."""

    id: str
    model: str
    message: Message
    tokens: Tokens | None
    """None for a reply that does not report its usage."""
    cut_off: bool = False
    """It reached the request's output limit."""

    @property
    def pieces(self) -> list[str]:
        """The text as a stream delivers it."""
        text = self.message.text
        size = max(16, len(text) // 64)
        return [text[start : start + size] for start in range(0, len(text), size)]

    def calls(self, prefix: str) -> list[ToolCall]:
        """Its calls, each with an id."""
        return [
            replace(call, id=call.id or f"{prefix}_{self.id}{number or ''}")
            for number, call in enumerate(self.message.tool_calls)
        ]


class ResponseWriter(ABC):
    closing_events: ClassVar[int]
    """How many events a broken stream lacks."""
    keep_alive: ClassVar[bytes] = b": keep-alive\n\n"
    """What a stream may carry at any time, and means nothing."""

    @abstractmethod
    def whole(self, completion: Completion) -> Object: ...

    @abstractmethod
    def events(self, completion: Completion, asked: Object) -> Iterator[bytes]: ...

    def billable(self, tokens: Tokens) -> Tokens:
        """The same tokens, in the classes that this format has."""
        return replace(tokens, cache_write_1h=None)

    @abstractmethod
    def error(self, status: int, message: str) -> Object:
        """An error as this API's SDKs expect it."""

    def error_event(self, status: int, message: str) -> bytes:
        return encode_event(self.error(status, message))
