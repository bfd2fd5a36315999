"""OpenAI's chat completions."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_agentbench.gateway.scripted.conversation import Answer, Conversation, Message
from pytest_agentbench.gateway.scripted.dialects.base import Dialect, openai_usage, temperature_in, tool_from
from pytest_agentbench.gateway.shapes import Object, as_count, as_object, as_objects, as_text, dump, text_of
from pytest_agentbench.gateway.sse import encode_event
from pytest_agentbench.gateway.wires.chat import Chat


class ChatDialect(Dialect):
    wire = Chat()
    closing_events = 3

    def conversation(self, body: Object) -> Conversation:
        return Conversation(
            self.wire.system(body),
            tuple(_messages(body)),
            tuple(
                tool_from(as_object(tool.get("function")), "parameters")
                for tool in as_objects(body.get("tools"))
            ),
            temperature_in(body),
            as_count(body.get("max_completion_tokens") or body.get("max_tokens")),
        )

    def whole(self, answer: Answer) -> Object:
        message: Object = {"role": "assistant", "content": answer.text or (None if answer.tool else "")}
        if answer.tool:
            message["tool_calls"] = [_call(answer)]
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(answer)}
        return _head(answer, "chat.completion") | {"choices": [choice]} | _usage(answer)

    def events(self, answer: Answer, body: Object) -> Iterator[bytes]:
        head = _head(answer, "chat.completion.chunk")

        def chunk(delta: Object, reason: str | None = None) -> bytes:
            return encode_event(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})

        yield chunk({"role": "assistant", "content": ""})
        yield from (chunk({"content": piece}) for piece in answer.pieces)
        if answer.tool:
            yield chunk({"tool_calls": [{"index": 0, **_call(answer)}]})
        yield chunk({}, _finish_reason(answer))
        if answer.tokens and as_object(body.get("stream_options")).get("include_usage"):
            yield encode_event(head | {"choices": []} | _usage(answer))
        yield b"data: [DONE]\n\n"


def _messages(body: Object) -> Iterator[Message]:
    for message in as_objects(body.get("messages")):
        text = text_of(message.get("content"))
        match message.get("role"):
            case "user":
                yield Message("user", text)
            case "tool":
                yield Message("tool", text)
            case "assistant":
                functions = (
                    as_object(call.get("function")) for call in as_objects(message.get("tool_calls"))
                )
                yield Message("model", text + "".join(as_text(each.get("arguments")) for each in functions))


def _head(answer: Answer, kind: str) -> Object:
    return {"id": f"chatcmpl-{answer.id}", "object": kind, "created": 1, "model": answer.model}


def _call(answer: Answer) -> Object:
    function = {"name": answer.tool, "arguments": dump(answer.arguments).decode()}
    return {"id": f"call_{answer.id}", "type": "function", "function": function}


def _finish_reason(answer: Answer) -> str:
    return "tool_calls" if answer.tool else "length" if answer.cut_off else "stop"


def _usage(answer: Answer) -> Object:
    return (
        {"usage": openai_usage(answer.tokens, "prompt_tokens", "completion_tokens")} if answer.tokens else {}
    )
