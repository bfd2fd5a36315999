"""Anthropic's messages."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from pytest_agentbench.gateway.routes import Route
from pytest_agentbench.gateway.shapes import (
    Object,
    as_count,
    as_object,
    as_objects,
    as_text,
    dump,
    parts_of,
    text_of,
)
from pytest_agentbench.gateway.sse import encode_event
from pytest_agentbench.gateway.wires.base import Extra, Reader, Target, Wire, limit_of
from pytest_agentbench.store.records import Tokens

_CLIENT_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "memory_")
_EXTRAS = {
    "image": Extra.IMAGE,
    "document": Extra.UNSEEN,
    "container_upload": Extra.UNSEEN,
    "compaction": Extra.UNSEEN,
}
_BILLING_LINE = "x-anthropic-billing-header:"
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class Messages(Wire):
    name = "anthropic"
    family = "anthropic"
    history = "messages"
    paths: ClassVar[Mapping[str, bool]] = {"messages": False, "messages/count_tokens": True}
    headers: ClassVar[Mapping[str, str | None]] = {"anthropic-version": "2023-06-01", "anthropic-beta": None}
    setting_paths: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "max_tokens": ("max_tokens",),
        "reasoning_effort": ("output_config", "effort"),
    }
    standard_rate: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "service_tier": ("auto", "standard_only"),
        "speed": ("standard",),
        "inference_geo": ("global",),
        "fallbacks": (),
    }

    def url(self, base: str, target: Target, model_id: str) -> str:
        return f"{base.removesuffix('/v1')}/v1/{target.action}"

    def limit_output(self, body: Object, route: Route) -> int:
        return limit_of(body, "max_tokens", route.model.max_output)

    def provider_tools(self, body: Object) -> Iterator[str]:
        for tool in as_objects(body.get("tools")):
            if (kind := as_text(tool.get("type"))) and not kind.startswith(_CLIENT_TOOLS):
                yield kind
        yield from (key for key in ("mcp_servers", "container") if body.get(key))

    def extras(self, body: Object) -> Iterator[Extra]:
        if body.get("thread") or body.get("resumption"):
            yield Extra.UNSEEN
        for part in parts_of(body.get("messages"), "content"):
            if extra := _EXTRAS.get(as_text(part.get("type"))):
                yield extra

    def system(self, body: Object) -> str:
        text = text_of(body.get("system"))
        # Claude Code opens with a line for the provider that changes from request to request.
        return text.partition("\n")[2] if text.startswith(_BILLING_LINE) else text

    def follows_tool(self, body: Object) -> bool:
        asked = [message for message in as_objects(body.get("messages")) if message.get("role") != "system"]
        return any(part.get("type") == "tool_result" for part in parts_of(asked[-1:], "content"))

    def reader(self, asked: Object) -> Reader:
        return _MessagesReader()

    def error(self, status: int, message: str) -> Object:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def error_event(self, status: int, message: str) -> bytes:
        return encode_event(self.error(status, message), "error")


@dataclass(slots=True)
class _MessagesReader(Reader):
    usage: Object = field(default_factory=dict)

    def read(self, reply: Object) -> None:
        self._read_message(reply)
        self.finished = "content" in reply

    def read_event(self, event: Object) -> bool:
        match event.get("type"):
            case "content_block_delta":
                delta = as_object(event.get("delta"))
                self.has_content |= bool(delta.get("thinking"))
                self._said(delta.get("text") or delta.get("partial_json"))
            case "content_block_start":
                self._read_block(as_object(event.get("content_block")))
            case "message_start":
                self._read_message(as_object(event.get("message")))
                # The first event's output count is only a start. The bill is in `message_delta`.
                self._read_usage({}, without="output_tokens")
            case "message_delta":
                self.finish_reason = as_text(as_object(event.get("delta")).get("stop_reason")) or None
                self._read_usage(as_object(event.get("usage")))
            case "message_stop":
                self.finished = True
        return True

    def _read_message(self, message: Object) -> None:
        self.served = as_text(message.get("model")) or None
        self.finish_reason = as_text(message.get("stop_reason")) or None
        self._read_usage(as_object(message.get("usage")))
        for block in as_objects(message.get("content")):
            self._read_block(block)

    def _read_block(self, block: Object) -> None:
        kind = as_text(block.get("type"))
        if kind.endswith("tool_use"):
            self._called(block.get("name"))
            self._said(block.get("input") and dump(block["input"]).decode())
        self.has_content |= kind != "text"
        self._said(block.get("text"))

    def _read_usage(self, totals: Object, without: str = "") -> None:
        """Each event has running totals, and may leave out those that have not changed."""
        usage = self.usage
        usage.update({key: value for key, value in totals.items() if value is not None})
        usage.pop(without, None)
        # Where the provider compacts the context, the top-level counts leave that work out.
        passes = [
            usage,
            *(each for each in as_objects(usage.get("iterations")) if each.get("type") == "compaction"),
        ]

        def total(key: str) -> int | None:
            counts = [as_count(each.get(key)) for each in passes]
            return None if counts[0] is None else sum(filter(None, counts))

        self.tokens = Tokens(
            input=total("input_tokens"),
            output=total("output_tokens"),
            cache_read=total("cache_read_input_tokens"),
            cache_write=total("cache_creation_input_tokens"),
            cache_write_1h=as_count(as_object(usage.get("cache_creation")).get("ephemeral_1h_input_tokens")),
            reasoning=as_count(as_object(usage.get("output_tokens_details")).get("thinking_tokens")),
        )
        self.provider_calls = (
            as_count(as_object(usage.get("server_tool_use")).get("web_search_requests")) or 0
        )
