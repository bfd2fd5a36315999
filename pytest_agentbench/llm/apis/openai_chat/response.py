"""Chat completions, whole and streamed."""

from __future__ import annotations

import math
from collections.abc import Iterator
from decimal import Decimal

from pytest_agentbench.llm.apis.openai_chat.request import MESSAGE_KEYS, calls_in, function_of, written_call
from pytest_agentbench.llm.apis.response import Completion, ResponseReader, ResponseWriter
from pytest_agentbench.llm.json_values import Object, as_count, as_object, as_objects, as_text, given, text_of
from pytest_agentbench.llm.sse import encode_event
from pytest_agentbench.llm.tokens import Tokens

_LARGEST_CHARGE = 10**6
_SIGNATURES = ("extra_content", "provider_specific_fields")
"""Where Gemini's endpoint and LiteLLM keep what they want back in the next request."""

_BROKEN_OFF = ("error", "insufficient_system_resource", "abort")
"""As OpenRouter, DeepSeek and vLLM end a reply that they gave up on."""


class ChatReader(ResponseReader):
    def __init__(self, asked: Object, room: float = math.inf) -> None:
        super().__init__(asked, room)
        self._open: dict[int | None, tuple[object, int]] = {}
        """By the stream's index: the id of the call that is being written, and its place."""

    def feed(self, data: bytes) -> bool:
        self.finished |= data == b"[DONE]"
        return super().feed(data)

    def _read_whole(self, reply: Object) -> None:
        self._read_event(reply)
        self.finished = "choices" in reply

    def _read_event(self, event: Object) -> None:
        self.served = as_text(event.get("model")) or self.served
        self._note_rate(service_tier=event.get("service_tier"))
        if usage := as_object(event.get("usage")):
            self.tokens = read_usage(usage, "prompt_tokens", "completion_tokens")
            self.charge = stated_charge(usage)
        for choice in as_objects(event.get("choices")):
            if not choice.get("index"):
                self._read_message(as_object(choice.get("delta") or choice.get("message")), "delta" in choice)
            self._read_error(choice)
            if reason := as_text(choice.get("finish_reason")):
                self.finish_reason, self.finished = reason, True
        if self.finish_reason in _BROKEN_OFF and self.error is None:
            self.error = {"message": f"the reply ended with finish_reason '{self.finish_reason}'"}

    def _read_message(self, message: Object, streamed: bool) -> None:
        self._add_text(text_of(message.get("content")) or message.get("refusal"))
        self.has_content |= bool(message.get("reasoning") or message.get("reasoning_content"))
        for call in calls_in(message):
            index, function = as_count(call.get("index")), function_of(call)
            # Some servers give every call the index 0, or none, and only the id tells them apart.
            id, place = self._open.get(index, (None, -1))
            if (
                place < 0
                or not streamed
                or (function.get("name") and (index is None or call.get("id") not in (id, None, "")))
            ):
                _, place = self._open[index] = (call.get("id"), len(self._calls))
            self._add_call(
                place,
                call.get("id"),
                function.get("name"),
                function.get("arguments") or function.get("input"),
                freeform=bool(call.get("custom")),
            )
            if place in self._calls:
                self._calls[place].extra |= given(**{key: call.get(key) for key in _SIGNATURES})
        if own := given(**{key: message.get(key) for key in ("reasoning_content", *_SIGNATURES)}):
            self._add_reasoning(MESSAGE_KEYS, {"type": MESSAGE_KEYS, **own}, "reasoning_content")
        # OpenRouter streams these in pieces, and wants them back whole.
        for piece in as_objects(message.get("reasoning_details")):
            key = (as_text(piece.get("type")), as_count(piece.get("index")), as_text(piece.get("id")))
            self._add_reasoning(key, given(**piece), "text", "summary")

    def _is_wanted(self, event: Object) -> bool:
        # We asked for the last chunk. A client that did not may index its empty `choices`.
        if event.get("choices") or event.get("error") or not event.get("usage"):
            return True
        return _wants_usage(self.asked)


class OpenAIWriter(ResponseWriter):
    def error(self, status: int, message: str) -> Object:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": status}}


class ChatWriter(OpenAIWriter):
    closing_events = 3

    def whole(self, completion: Completion) -> Object:
        calls = _calls(completion)
        content = completion.message.text or (None if calls else "")
        message = {"role": "assistant", "content": content, **given(tool_calls=calls)}
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(completion)}
        return _head(completion, "chat.completion") | {"choices": [choice]} | _usage(completion)

    def events(self, completion: Completion, asked: Object) -> Iterator[bytes]:
        head = _head(completion, "chat.completion.chunk")

        def chunk(delta: Object, reason: str | None = None) -> bytes:
            return encode_event(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})

        yield chunk({"role": "assistant", "content": ""})
        yield from (chunk({"content": piece}) for piece in completion.pieces)
        for index, call in enumerate(_calls(completion)):
            yield chunk({"tool_calls": [{"index": index, **call}]})
        yield chunk({}, _finish_reason(completion))
        if completion.tokens and _wants_usage(asked):
            yield encode_event(head | {"choices": []} | _usage(completion))
        yield b"data: [DONE]\n\n"


def read_usage(usage: Object, input_key: str, output_key: str) -> Tokens:
    """OpenAI counts cached tokens within the input, and reasoning within the output."""
    prompt, output = as_count(usage.get(input_key)), as_count(usage.get(output_key))
    if not prompt or output is None:
        return Tokens()  # Every request has input, so a zero is a server that does not count.
    details = as_object(usage.get(f"{input_key}_details"))
    # DeepSeek has a field of its own for what was read from the cache.
    read = as_count(
        details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens", details.get("cached_tokens"))
    )
    written = as_count(details.get("cache_write_tokens"))
    return Tokens(
        input=max(prompt - (read or 0) - (written or 0), 0),
        # Some compatible servers count reasoning in the total alone.
        output=max(output, (as_count(usage.get("total_tokens")) or 0) - prompt),
        cache_read=read,
        cache_write=written,
        reasoning=as_count(as_object(usage.get(f"{output_key}_details")).get("reasoning_tokens")),
        cache_write_12h=as_count(as_object(details.get("cache_write_tokens_details")).get("ttl_12h_tokens")),
    )


def write_usage(tokens: Tokens, input_key: str, output_key: str) -> Object:
    return {
        input_key: (tokens.total or 0) - (tokens.output or 0),
        f"{input_key}_details": {
            "cached_tokens": tokens.cache_read,
            "cache_write_tokens": tokens.cache_write,
        },
        output_key: tokens.output,
        f"{output_key}_details": {"reasoning_tokens": tokens.reasoning},
        "total_tokens": tokens.total,
    }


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


def _wants_usage(asked: Object) -> bool:
    return bool(as_object(asked.get("stream_options")).get("include_usage"))


def _head(completion: Completion, kind: str) -> Object:
    return {"id": f"chatcmpl-{completion.id}", "object": kind, "created": 1, "model": completion.model}


def _calls(completion: Completion) -> list[Object]:
    return [written_call(call, call.id, call.arguments_text) for call in completion.calls("call")]


def _finish_reason(completion: Completion) -> str:
    return "length" if completion.cut_off else "tool_calls" if completion.message.tool_calls else "stop"


def _usage(completion: Completion) -> Object:
    return given(
        usage=completion.tokens and write_usage(completion.tokens, "prompt_tokens", "completion_tokens")
    )
