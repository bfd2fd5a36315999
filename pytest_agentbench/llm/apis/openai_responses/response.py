"""Responses, whole and streamed."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_agentbench.llm.apis.openai_chat.response import (
    OpenAIWriter,
    read_usage,
    stated_charge,
    write_usage,
)
from pytest_agentbench.llm.apis.openai_responses.request import call_in
from pytest_agentbench.llm.apis.response import Completion, ResponseReader
from pytest_agentbench.llm.json_values import Object, as_object, as_objects, as_text
from pytest_agentbench.llm.sse import encode_event

_BILLED_CALLS = ("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call")
_CLOSING = ("response.completed", "response.incomplete", "response.failed")


class ResponsesReader(ResponseReader):
    _items_read = 0
    _text_was_streamed = False

    def _read_whole(self, reply: Object) -> None:
        self.served = as_text(reply.get("model")) or self.served
        self._read_error(reply)
        self._note_rate(service_tier=reply.get("service_tier"))
        usage = as_object(reply.get("usage"))
        self.tokens, self.charge = read_usage(usage, "input_tokens", "output_tokens"), stated_charge(usage)
        status = as_text(reply.get("status"))
        self.finish_reason = (
            as_text(as_object(reply.get("incomplete_details")).get("reason")) or status or None
        )
        self.finished = status not in ("queued", "in_progress") and ("output" in reply or bool(usage))
        if status == "failed" and self.error is None:
            self.error = {"message": "the response failed"}
        # The closing event restates what the stream has said.
        for item in as_objects(reply.get("output"))[self._items_read :]:
            self._read_item(item)

    def _read_event(self, event: Object) -> None:
        kind = as_text(event.get("type"))
        if kind.endswith(".delta"):
            self.has_content = True
            if kind == "response.output_text.delta":
                self._text_was_streamed = True
                self._add_text(event.get("delta"))
        elif kind == "response.output_item.done":
            self._read_item(as_object(event.get("item")))
        elif kind in _CLOSING:
            self._read_whole(as_object(event.get("response")))
            self.finished = True
        elif kind == "error":
            self.error = self.error or event

    def _read_item(self, item: Object) -> None:
        self._items_read += 1
        kind = as_text(item.get("type"))
        self.has_content |= kind == "compaction"
        if kind == "message" and not self._text_was_streamed:
            for part in as_objects(item.get("content")):
                self._add_text(part.get("text") or part.get("refusal"))
        elif kind == "reasoning" and item.get("encrypted_content"):
            self._add_reasoning(self._items_read, {key: item[key] for key in item.keys() - {"status"}})
        elif kind.endswith("_call"):
            self._add_call(self._items_read, *call_in(item))
            failed = bool(item.get("error")) or item.get("status") == "failed"
            result = item.get("error") or item.get("output") or item.get("outputs") or item.get("results")
            if failed or result:
                self._add_result(item.get("call_id") or item.get("id"), result, failed)
            self.provider_calls += kind in _BILLED_CALLS


class ResponsesWriter(OpenAIWriter):
    closing_events = 2

    def whole(self, completion: Completion) -> Object:
        return {
            "id": f"resp_{completion.id}",
            "object": "response",
            "created_at": 1,
            "model": completion.model,
            "status": "incomplete" if completion.cut_off else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if completion.cut_off else None,
            "error": None,
            "output": [item | {"status": "completed"} for item in _items(completion)],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": completion.tokens and write_usage(completion.tokens, "input_tokens", "output_tokens"),
        }

    def events(self, completion: Completion, asked: Object) -> Iterator[bytes]:
        for number, (kind, fields) in enumerate(_events(completion, self.whole(completion))):
            name = f"response.{kind}"
            yield encode_event({"type": name, "sequence_number": number, **fields}, name)

    def error_event(self, status: int, message: str) -> bytes:
        event = {"type": "error", "code": str(status), "message": message, **self.error(status, message)}
        return encode_event(event, "error")


def _items(completion: Completion) -> Iterator[Object]:
    if completion.message.text:
        part = {"type": "output_text", "text": completion.message.text, "annotations": []}
        yield {"id": f"msg_{completion.id}", "type": "message", "role": "assistant", "content": [part]}
    for call in completion.calls("call"):
        called = {"call_id": call.id, "name": call.name, "arguments": call.arguments_text}
        yield {"id": f"fc_{call.id}", "type": "function_call", **called}


def _events(completion: Completion, response: Object) -> Iterator[tuple[str, Object]]:
    opening: Object = {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    yield "created", {"response": response | opening}
    for index, item in enumerate(response["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        blank: Object = {"content": []} if "content" in item else {"arguments": ""}
        yield "output_item.added", {"output_index": index, "item": item | blank | {"status": "in_progress"}}
        if "content" in item:
            place["content_index"], (part,) = 0, item["content"]
            yield "content_part.added", place | {"part": part | {"text": ""}}
            for piece in completion.pieces:
                yield "output_text.delta", place | {"delta": piece, "logprobs": []}
            yield "output_text.done", place | {"text": part["text"], "logprobs": []}
            yield "content_part.done", place | {"part": part}
        else:
            yield "function_call_arguments.delta", place | {"delta": item["arguments"]}
            yield "function_call_arguments.done", place | {key: item[key] for key in ("name", "arguments")}
        yield "output_item.done", {"output_index": index, "item": item}
    yield response["status"], {"response": response}
