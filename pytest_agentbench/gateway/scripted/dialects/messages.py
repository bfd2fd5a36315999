"""Anthropic's messages."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_agentbench.gateway.scripted.conversation import Answer, Conversation, Message
from pytest_agentbench.gateway.scripted.dialects.base import Dialect, temperature_in, tool_from
from pytest_agentbench.gateway.shapes import Object, as_count, as_objects, dump, text_of
from pytest_agentbench.gateway.sse import encode_event
from pytest_agentbench.gateway.wires.messages import Messages
from pytest_agentbench.store.records import Tokens


class MessagesDialect(Dialect):
    wire = Messages()
    closing_events = 3

    def conversation(self, body: Object) -> Conversation:
        messages = as_objects(body.get("messages"))
        # Claude Code sends some of its instructions as system messages between the turns.
        later = (text_of(message.get("content")) for message in messages if message.get("role") == "system")
        return Conversation(
            "\n".join(filter(None, (self.wire.system(body), *later))),
            tuple(_message(message) for message in messages if message.get("role") != "system"),
            tuple(tool_from(tool, "input_schema") for tool in as_objects(body.get("tools"))),
            temperature_in(body),
            as_count(body.get("max_tokens")),
        )

    def billable(self, tokens: Tokens) -> Tokens:
        return tokens

    def whole(self, answer: Answer) -> Object:
        content: list[Object] = [{"type": "text", "text": answer.text}] if answer.text else []
        if answer.tool:
            call = {
                "type": "tool_use",
                "id": f"toolu_{answer.id}",
                "name": answer.tool,
                "input": answer.arguments,
            }
            content.append(call)
        return {
            "id": f"msg_{answer.id}",
            "type": "message",
            "role": "assistant",
            "model": answer.model,
            "content": content,
            "stop_reason": "tool_use" if answer.tool else "max_tokens" if answer.cut_off else "end_turn",
            "stop_sequence": None,
            "usage": _usage(answer.tokens) if answer.tokens else {},
        }

    def events(self, answer: Answer, body: Object) -> Iterator[bytes]:
        message = self.whole(answer)
        usage = message["usage"]
        opening = {"content": [], "stop_reason": None, "usage": usage and usage | {"output_tokens": 1}}
        yield _event("message_start", message=message | opening)
        for index, block in enumerate(message["content"]):
            if block["type"] == "text":
                blank: Object = {"text": ""}
                deltas = [{"type": "text_delta", "text": piece} for piece in answer.pieces]
            else:
                blank = {"input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": dump(answer.arguments).decode()}]
            yield _event("content_block_start", index=index, content_block=block | blank)
            yield from (_event("content_block_delta", index=index, delta=delta) for delta in deltas)
            yield _event("content_block_stop", index=index)
        totals = {key: value for key, value in usage.items() if key != "cache_creation"}
        yield _event(
            "message_delta",
            delta={"stop_reason": message["stop_reason"], "stop_sequence": None},
            usage=totals,
        )
        yield _event("message_stop")


def _message(message: Object) -> Message:
    content = message.get("content")
    text, blocks = text_of(content), as_objects(content)
    if message.get("role") == "assistant":
        return Message(
            "model", text + "".join(dump(block["input"]).decode() for block in blocks if "input" in block)
        )
    results = [text_of(block.get("content")) for block in blocks if block.get("type") == "tool_result"]
    return Message("tool", "\n".join(filter(None, (*results, text)))) if results else Message("user", text)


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
