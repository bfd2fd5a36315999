"""Messages, whole and streamed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from pytest_agentbench.llm.apis.anthropic.request import is_call, written_call
from pytest_agentbench.llm.apis.response import Completion, ResponseReader, ResponseWriter
from pytest_agentbench.llm.json_values import Object, as_count, as_object, as_objects, as_text, dump
from pytest_agentbench.llm.sse import encode_event
from pytest_agentbench.llm.tokens import Tokens

_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class MessagesReader(ResponseReader):
    _usage: Mapping[str, Any] = {}

    def _read_whole(self, reply: Object) -> None:
        self._read_message(reply, as_object(reply.get("usage")))
        self.finished = "content" in reply

    def _read_event(self, event: Object) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._read_delta(as_count(event.get("index")), as_object(event.get("delta")))
            case "content_block_start":
                self._read_block(as_count(event.get("index")), as_object(event.get("content_block")))
            case "message_start":
                message = as_object(event.get("message"))
                # The first event's output count is only a start. The bill is in `message_delta`.
                self._read_message(message, as_object(message.get("usage")) | {"output_tokens": None})
            case "message_delta":
                self.finish_reason = as_text(as_object(event.get("delta")).get("stop_reason")) or None
                self._read_usage(as_object(event.get("usage")))
            case "message_stop":
                self.finished = True

    def _read_message(self, message: Object, usage: Object) -> None:
        self.served = as_text(message.get("model")) or None
        self.finish_reason = as_text(message.get("stop_reason")) or None
        self._read_usage(usage)
        for index, block in enumerate(as_objects(message.get("content"))):
            self._read_block(index, block)

    def _read_block(self, index: int | None, block: Object) -> None:
        self.has_content |= block.get("type") != "text"
        self._add_text(block.get("text"))
        if is_call(block):
            arguments = block.get("input") and dump(block["input"]).decode()
            self._add_call(index, block.get("id"), block.get("name"), arguments)
        elif as_text(block.get("type")).endswith("_tool_result"):
            content = block.get("content")
            failed = block.get("is_error") or as_text(as_object(content).get("type")).endswith("_error")
            self._add_result(block.get("tool_use_id"), content, bool(failed))
        elif block.get("type") in ("thinking", "redacted_thinking"):
            self._add_reasoning(index, block)

    def _read_delta(self, index: int | None, delta: Object) -> None:
        self._add_text(delta.get("text"))
        if index in self._calls:
            self._add_call(index, arguments=delta.get("partial_json"))
        elif keys := delta.keys() & {"thinking", "signature"}:
            self.has_content = True
            self._add_reasoning(index, {key: delta[key] for key in keys}, *keys)

    def _read_usage(self, totals: Object) -> None:
        """Each event has running totals, and may leave out those that have not changed."""
        usage = self._usage = {**self._usage, **{key: n for key, n in totals.items() if n is not None}}
        passes = as_objects(usage.get("iterations"))
        # The top-level counts leave out the work of compacting the context, and that of an advisor.
        self.tokens = _tokens(usage, *(each for each in passes if each.get("type") == "compaction"))
        self.other_models = [
            (as_text(each.get("model")), _tokens(each))
            for each in passes
            if each.get("type") == "advisor_message"
        ]
        self._note_rate(**{key: usage.get(key) for key in ("service_tier", "inference_geo", "speed")})
        self.provider_calls = (
            as_count(as_object(usage.get("server_tool_use")).get("web_search_requests")) or 0
        )


def _tokens(usage: Object, *more: Object) -> Tokens:
    def total(key: str) -> int | None:
        counts = [as_count(each.get(key)) for each in (usage, *more)]
        return None if counts[0] is None else sum(filter(None, counts))

    # Writes that are kept for twelve hours cost what those for one hour do.
    kept = [
        as_count(n)
        for key, n in as_object(usage.get("cache_creation")).items()
        if key.endswith("h_input_tokens")
    ]
    return Tokens(
        input=total("input_tokens"),
        output=total("output_tokens"),
        cache_read=total("cache_read_input_tokens"),
        cache_write=total("cache_creation_input_tokens"),
        cache_write_1h=sum(filter(None, kept)) if kept else None,
        reasoning=as_count(as_object(usage.get("output_tokens_details")).get("thinking_tokens")),
    )


class MessagesWriter(ResponseWriter):
    closing_events = 3
    keep_alive = encode_event({"type": "ping"}, "ping")

    def whole(self, completion: Completion) -> Object:
        text, calls = completion.message.text, completion.calls("toolu")
        content: list[Object] = [{"type": "text", "text": text}] if text else []
        return {
            "id": f"msg_{completion.id}",
            "type": "message",
            "role": "assistant",
            "model": completion.model,
            "content": content + [written_call(call, call.id) for call in calls],
            "stop_reason": "max_tokens" if completion.cut_off else "tool_use" if calls else "end_turn",
            "stop_sequence": None,
            "usage": _usage(completion.tokens) if completion.tokens else {},
        }

    def events(self, completion: Completion, asked: Object) -> Iterator[bytes]:
        message = self.whole(completion)
        usage = message["usage"]
        opening = {"content": [], "stop_reason": None, "usage": usage and usage | {"output_tokens": 1}}
        yield _event("message_start", message=message | opening)
        for index, block in enumerate(message["content"]):
            if block["type"] == "text":
                blank: Object = {"text": ""}
                deltas = [{"type": "text_delta", "text": piece} for piece in completion.pieces]
            else:
                blank = {"input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": dump(block["input"]).decode()}]
            yield _event("content_block_start", index=index, content_block=block | blank)
            yield from (_event("content_block_delta", index=index, delta=delta) for delta in deltas)
            yield _event("content_block_stop", index=index)
        ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        totals = {key: value for key, value in usage.items() if key != "cache_creation"}
        yield _event("message_delta", delta=ending, usage=totals)
        yield _event("message_stop")

    def billable(self, tokens: Tokens) -> Tokens:
        return tokens

    def error(self, status: int, message: str) -> Object:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def error_event(self, status: int, message: str) -> bytes:
        return encode_event(self.error(status, message), "error")


def _usage(tokens: Tokens) -> Object:
    return {
        "input_tokens": tokens.input,
        "output_tokens": tokens.output,
        "output_tokens_details": {"thinking_tokens": tokens.reasoning},
        "cache_read_input_tokens": tokens.cache_read,
        "cache_creation_input_tokens": tokens.cache_write,
        "cache_creation": {
            "ephemeral_5m_input_tokens": (tokens.cache_write or 0) - (tokens.cache_write_1h or 0),
            "ephemeral_1h_input_tokens": tokens.cache_write_1h,
        },
    }


def _event(kind: str, **fields: object) -> bytes:
    return encode_event({"type": kind, **fields}, kind)
