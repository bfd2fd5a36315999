"""OpenAI's chat completions, which OpenRouter and most local servers also speak."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import ClassVar

from pytest_agentbench.gateway.providers import is_official
from pytest_agentbench.gateway.routes import Route
from pytest_agentbench.gateway.shapes import (
    Object,
    as_count,
    as_object,
    as_objects,
    as_text,
    parts_of,
    text_of,
)
from pytest_agentbench.gateway.wires.base import Extra, Reader, Wire, copies
from pytest_agentbench.store.records import Tokens

_LIMITS = ("max_tokens", "max_completion_tokens")
_EXTRAS = {
    "image_url": Extra.IMAGE,
    "file": Extra.UNSEEN,
    "video_url": Extra.UNSEEN,
    "input_audio": Extra.AUDIO,
}
_LARGEST_CHARGE = 10**6


class Chat(Wire):
    name = "openai-chat"
    family = "openai"
    history = "messages"
    paths: ClassVar[Mapping[str, bool]] = {"chat/completions": False}
    standard_rate: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "service_tier": ("auto", "default"),
        "modalities": (["text"],),
        "audio": (),
        "prediction": (),
        "models": (),
        "preset": (),
    }

    def limit_output(self, body: Object, route: Route) -> int:
        if body.get("stream"):
            body["stream_options"] = as_object(body.get("stream_options")) | {"include_usage": True}
        # OpenAI's reasoning models take only the newer name, and many other servers only the older.
        at_openai = route.model.api == "openai" and is_official(route.model)
        given = {key: limit for key in _LIMITS if (limit := as_count(body.pop(key, None)))}
        by_suite = (as_count(route.model.settings.get(key)) for key in (*_LIMITS, "max_output_tokens"))
        limit = next(filter(None, by_suite), None) or max(given.values(), default=route.model.max_output)
        body.pop("max_output_tokens", None)
        body.update(dict.fromkeys(["max_completion_tokens"] if at_openai else given or ["max_tokens"], limit))
        return limit * copies(body, "n", "best_of")

    def provider_tools(self, body: Object) -> Iterator[str]:
        for tool in as_objects(body.get("tools")):
            if (kind := as_text(tool.get("type"))) not in ("", "function", "custom"):
                yield kind
        if body.get("web_search_options") is not None:
            yield "web_search"
        yield from (as_text(plugin.get("id")) for plugin in as_objects(body.get("plugins")))

    def extras(self, body: Object) -> Iterator[Extra]:
        for part in parts_of(body.get("messages"), "content"):
            if extra := Extra.AUDIO if part.get("audio") else _EXTRAS.get(as_text(part.get("type"))):
                yield extra

    def system(self, body: Object) -> str:
        return "\n".join(instructions_in(body.get("messages")))

    def follows_tool(self, body: Object) -> bool:
        return any(message.get("role") == "tool" for message in as_objects(body.get("messages"))[-1:])

    def reader(self, asked: Object) -> Reader:
        return _ChatReader(usage_wanted=bool(as_object(asked.get("stream_options")).get("include_usage")))


@dataclass(slots=True)
class _ChatReader(Reader):
    usage_wanted: bool = False

    def read(self, reply: Object) -> None:
        self._read(reply, "message")
        self.finished = "choices" in reply

    def read_event(self, event: Object) -> bool:
        self._read(event, "delta")
        # We asked for this chunk. A client that did not may index its empty `choices`.
        return bool(self.usage_wanted or event.get("choices") or event.get("error") or not event.get("usage"))

    def feed(self, data: bytes) -> bool:
        self.finished |= data == b"[DONE]"
        return Reader.feed(self, data)

    def _read(self, reply: Object, key: str) -> None:
        self.served = as_text(reply.get("model")) or self.served
        if usage := as_object(reply.get("usage")):
            self.tokens = openai_tokens(usage, "prompt_tokens", "completion_tokens")
            self.charge = stated_charge(usage)
        for choice in as_objects(reply.get("choices")):
            message = as_object(choice.get(key))
            self._said(text_of(message.get("content")) or message.get("refusal"))
            self.has_content |= bool(message.get("reasoning") or message.get("reasoning_content"))
            for call in as_objects(message.get("tool_calls")) or [{"function": message.get("function_call")}]:
                function = as_object(call.get("function") or call.get("custom"))
                if function.get("name"):
                    self._called(function["name"])
                self._said(function.get("arguments") or function.get("input"))
            self._read_error(choice)
            if reason := as_text(choice.get("finish_reason")):
                self.finish_reason, self.finished = reason, True
        if self.finish_reason == "error" and self.error is None:
            self.error = {"message": "the reply ended with finish_reason 'error'"}


def instructions_in(messages: object) -> Iterator[str]:
    """The text of the system messages that open a conversation."""
    for message in as_objects(messages):
        if message.get("role") not in ("system", "developer"):
            return
        yield text_of(message.get("content"))


def openai_tokens(usage: Object, input_key: str, output_key: str) -> Tokens:
    """OpenAI counts cached tokens within the input, and reasoning within the output."""
    prompt, output = as_count(usage.get(input_key)), as_count(usage.get(output_key))
    if not prompt or output is None:
        return Tokens()  # Every request has input, so a zero is a server that does not count.
    details = as_object(usage.get(f"{input_key}_details"))
    read, written = as_count(details.get("cached_tokens")), as_count(details.get("cache_write_tokens"))
    return Tokens(
        input=max(prompt - (read or 0) - (written or 0), 0),
        # Some compatible servers count reasoning in the total alone.
        output=max(output, (as_count(usage.get("total_tokens")) or 0) - prompt),
        cache_read=read,
        cache_write=written,
        reasoning=as_count(as_object(usage.get(f"{output_key}_details")).get("reasoning_tokens")),
    )


def stated_charge(usage: Object) -> Decimal | None:
    """OpenRouter's charge. On the user's own provider key it is only a fee, beside the provider's bill."""
    amounts = [usage.get("cost")]
    if usage.get("is_byok"):
        amounts.append(as_object(usage.get("cost_details")).get("upstream_inference_cost"))
    numbers = [
        amount for amount in amounts if isinstance(amount, int | float) and 0 <= amount < _LARGEST_CHARGE
    ]
    if len(numbers) < len(amounts):
        return None
    # Binary fractions carry noise that would round up to a nano-dollar too many.
    return Decimal(f"{math.fsum(numbers):.12f}")
