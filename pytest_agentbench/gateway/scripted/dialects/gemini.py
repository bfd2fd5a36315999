"""Gemini's generateContent."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pytest_agentbench.gateway.scripted.conversation import Answer, Conversation, Message
from pytest_agentbench.gateway.scripted.dialects.base import Dialect, temperature_in, tool_from
from pytest_agentbench.gateway.shapes import Object, as_count, as_object, as_objects, dump, text_of
from pytest_agentbench.gateway.sse import encode_event
from pytest_agentbench.gateway.wires.gemini import Gemini, camel_keys
from pytest_agentbench.store.records import Tokens


class GeminiDialect(Dialect):
    wire = Gemini()
    closing_events = 1

    def conversation(self, body: Object) -> Conversation:
        body = self.wire.addressed(body, "")
        config = as_object(body.get("generationConfig"))
        groups = (camel_keys(tool).get("functionDeclarations") for tool in as_objects(body.get("tools")))
        declared = (camel_keys(tool) for group in groups for tool in as_objects(group))
        return Conversation(
            self.wire.system(body),
            tuple(map(_message, as_objects(body.get("contents")))),
            tuple(tool_from(tool, "parametersJsonSchema", "parameters") for tool in declared),
            temperature_in(config),
            as_count(config.get("maxOutputTokens")),
        )

    def billable(self, tokens: Tokens) -> Tokens:
        written = tokens.cache_write or 0
        return replace(tokens, input=(tokens.input or 0) + written, cache_write=None, cache_write_1h=None)

    def whole(self, answer: Answer) -> Object:
        return _reply(answer, answer.text, last=True)

    def events(self, answer: Answer, body: Object) -> Iterator[bytes]:
        yield from (encode_event(_reply(answer, piece, last=False)) for piece in answer.pieces)
        yield encode_event(_reply(answer, "", last=True))


def _message(content: Object) -> Message:
    parts = [camel_keys(part) for part in as_objects(content.get("parts"))]
    calls = [as_object(part["functionCall"]).get("args") for part in parts if "functionCall" in part]
    results = [
        as_object(part["functionResponse"]).get("response") for part in parts if "functionResponse" in part
    ]
    text = text_of(parts) + "".join(dump(value).decode() for value in (*calls, *results))
    return Message("model" if content.get("role") == "model" else "tool" if results else "user", text)


def _reply(answer: Answer, text: str, last: bool) -> Object:
    parts: list[Object] = [{"text": text}] if text else []
    if last and answer.tool:
        parts.append({"functionCall": {"name": answer.tool, "args": answer.arguments}})
    candidate: Object = {"index": 0, "content": {"role": "model", "parts": parts or [{"text": ""}]}}
    if last:
        candidate["finishReason"] = "MAX_TOKENS" if answer.cut_off else "STOP"
    reply = {"candidates": [candidate], "modelVersion": answer.model, "responseId": answer.id}
    if answer.tokens is None:
        return reply
    tokens = answer.tokens if last else replace(answer.tokens, output=0, reasoning=0)
    counts = {
        "promptTokenCount": (tokens.input or 0) + (tokens.cache_read or 0),
        "cachedContentTokenCount": tokens.cache_read,
        "candidatesTokenCount": (tokens.output or 0) - (tokens.reasoning or 0),
        "thoughtsTokenCount": tokens.reasoning,
        "totalTokenCount": tokens.total,
    }
    return {**reply, "usageMetadata": {key: count for key, count in counts.items() if count}}
