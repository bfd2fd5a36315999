"""OpenAI's responses."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_agentbench.gateway.scripted.conversation import Answer, Conversation, Message
from pytest_agentbench.gateway.scripted.dialects.base import Dialect, openai_usage, temperature_in, tool_from
from pytest_agentbench.gateway.shapes import Object, as_count, as_objects, as_text, dump, parts_of, text_of
from pytest_agentbench.gateway.sse import encode_event
from pytest_agentbench.gateway.wires.responses import Responses


class ResponsesDialect(Dialect):
    wire = Responses()
    closing_events = 2

    def conversation(self, body: Object) -> Conversation:
        holders = (body, *as_objects(body.get("input")))
        tools = (tool for holder in holders for tool in parts_of(holder.get("tools"), "tools"))
        return Conversation(
            self.wire.system(body),
            tuple(_messages(body.get("input"))),
            tuple(tool_from(tool, "parameters") for tool in tools)[::-1],
            temperature_in(body),
            as_count(body.get("max_output_tokens")),
        )

    def whole(self, answer: Answer) -> Object:
        return {
            "id": f"resp_{answer.id}",
            "object": "response",
            "created_at": 1,
            "model": answer.model,
            "status": "incomplete" if answer.cut_off else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if answer.cut_off else None,
            "error": None,
            "output": list(_items(answer)),
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": answer.tokens and openai_usage(answer.tokens, "input_tokens", "output_tokens"),
        }

    def events(self, answer: Answer, body: Object) -> Iterator[bytes]:
        for number, (kind, fields) in enumerate(_events(answer, self.whole(answer))):
            yield encode_event(
                {"type": f"response.{kind}", "sequence_number": number, **fields}, f"response.{kind}"
            )


def _messages(items: object) -> Iterator[Message]:
    if isinstance(items, str):
        yield Message("user", items)
    for item in as_objects(items):
        kind = as_text(item.get("type"))
        if kind.endswith("_output"):
            yield Message("tool", text_of(item.get("output")))
        elif kind.endswith("_call"):
            yield Message("model", as_text(item.get("arguments") or item.get("input")))
        elif item.get("role") in ("user", "assistant"):
            yield Message("user" if item["role"] == "user" else "model", text_of(item.get("content")))


def _items(answer: Answer) -> Iterator[Object]:
    if answer.text:
        part = {"type": "output_text", "text": answer.text, "annotations": []}
        yield {
            "id": f"msg_{answer.id}",
            "type": "message",
            "role": "assistant",
            "status": "completed",
            "content": [part],
        }
    if answer.tool:
        yield {
            "id": f"fc_{answer.id}",
            "type": "function_call",
            "status": "completed",
            "call_id": f"call_{answer.id}",
            "name": answer.tool,
            "arguments": dump(answer.arguments).decode(),
        }


def _events(answer: Answer, response: Object) -> Iterator[tuple[str, Object]]:
    opening: Object = {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    yield "created", {"response": response | opening}
    for index, item in enumerate(response["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        blank: Object = {"content": []} if "content" in item else {"arguments": ""}
        yield "output_item.added", {"output_index": index, "item": item | blank | {"status": "in_progress"}}
        if "content" in item:
            place["content_index"], (part,) = 0, item["content"]
            yield "content_part.added", place | {"part": part | {"text": ""}}
            yield from (
                ("output_text.delta", place | {"delta": piece, "logprobs": []}) for piece in answer.pieces
            )
            yield "output_text.done", place | {"text": answer.text, "logprobs": []}
            yield "content_part.done", place | {"part": part}
        else:
            yield "function_call_arguments.delta", place | {"delta": item["arguments"]}
            yield (
                "function_call_arguments.done",
                place | {"name": item["name"], "arguments": item["arguments"]},
            )
        yield "output_item.done", {"output_index": index, "item": item}
    yield response["status"], {"response": response}
