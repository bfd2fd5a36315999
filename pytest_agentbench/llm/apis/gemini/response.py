"""Generated content, whole and streamed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pytest_agentbench.llm.apis.response import Completion, ResponseReader, ResponseWriter
from pytest_agentbench.llm.json_values import Object, as_count, as_object, as_objects, as_text, dump, given
from pytest_agentbench.llm.sse import encode_event
from pytest_agentbench.llm.tokens import Tokens

_STATUSES = {
    401: "UNAUTHENTICATED",
    402: "FAILED_PRECONDITION",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}


class GeminiReader(ResponseReader):
    def _read_whole(self, reply: Object) -> None:
        self._read_event(reply)
        self.finished |= "candidates" in reply or "usageMetadata" in reply

    def _read_event(self, event: Object) -> None:
        self.served = as_text(event.get("modelVersion")) or self.served
        self._read_usage(as_object(event.get("usageMetadata")))
        reason = as_object(event.get("promptFeedback")).get("blockReason")
        for candidate in as_objects(event.get("candidates")):
            reason = candidate.get("finishReason") or reason
            if not candidate.get("index"):
                for part in as_objects(as_object(candidate.get("content")).get("parts")):
                    self._read_part(part)
            searches = as_object(candidate.get("groundingMetadata")).get("webSearchQueries")
            if isinstance(searches, list):
                self.provider_calls = max(self.provider_calls, len(searches))
        if as_text(reason):
            self.finish_reason, self.finished = reason, True

    def _read_part(self, part: Object) -> None:
        if call := as_object(part.get("functionCall")):
            place = len(self._calls)
            self._add_call(place, call.get("id"), call.get("name"), dump(call.get("args") or {}).decode())
            self._add_reasoning(place, given(thoughtSignature=part.get("thoughtSignature")))
        elif part.get("thought") or part.keys() - {"text", "thought", "thoughtSignature"}:
            self.has_content = True
        else:
            self._add_text(part.get("text"))

    def _read_usage(self, usage: Object) -> None:
        """Each event has running totals, and leaves out those that are zero."""
        if not (prompt := as_count(usage.get("promptTokenCount"))):
            return
        self._note_rate(service_tier=usage.get("serviceTier") or usage.get("trafficType"))
        cached = as_count(usage.get("cachedContentTokenCount"))
        thoughts = as_count(usage.get("thoughtsTokenCount"))
        self.tokens = Tokens(
            input=max(prompt - (cached or 0), 0) + (as_count(usage.get("toolUsePromptTokenCount")) or 0),
            output=(as_count(usage.get("candidatesTokenCount")) or 0) + (thoughts or 0),
            cache_read=cached,
            reasoning=thoughts,
        )


class GeminiWriter(ResponseWriter):
    closing_events = 1
    keep_alive = b"\n\n"  # Its SDK takes a comment for the start of an error.

    def whole(self, completion: Completion) -> Object:
        return _chunk(completion, completion.message.text, last=True)

    def events(self, completion: Completion, asked: Object) -> Iterator[bytes]:
        yield from (encode_event(_chunk(completion, piece, last=False)) for piece in completion.pieces)
        yield encode_event(_chunk(completion, "", last=True))

    def billable(self, tokens: Tokens) -> Tokens:
        written = tokens.cache_write or 0
        return replace(tokens, input=(tokens.input or 0) + written, cache_write=None, cache_write_1h=None)

    def error(self, status: int, message: str) -> Object:
        name = _STATUSES.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
        return {"error": {"code": status, "message": message, "status": name}}


def _chunk(completion: Completion, text: str, last: bool) -> Object:
    parts: list[Object] = [{"text": text}] if text else []
    for call in completion.message.tool_calls if last else ():
        parts.append({"functionCall": {**given(id=call.id), "name": call.name, "args": call.arguments or {}}})
    candidate: Object = {"index": 0, "content": {"role": "model", "parts": parts or [{"text": ""}]}}
    if last:
        candidate["finishReason"] = "MAX_TOKENS" if completion.cut_off else "STOP"
    reply = {"candidates": [candidate], "modelVersion": completion.model, "responseId": completion.id}
    if completion.tokens is None:
        return reply
    tokens = completion.tokens if last else replace(completion.tokens, output=0, reasoning=0)
    counts = {
        "promptTokenCount": (tokens.input or 0) + (tokens.cache_read or 0),
        "cachedContentTokenCount": tokens.cache_read,
        "candidatesTokenCount": (tokens.output or 0) - (tokens.reasoning or 0),
        "thoughtsTokenCount": tokens.reasoning,
        "totalTokenCount": tokens.total,
    }
    return {**reply, "usageMetadata": {key: count for key, count in counts.items() if count}}
