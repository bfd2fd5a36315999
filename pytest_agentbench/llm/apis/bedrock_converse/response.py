"""Converse's replies, whole and streamed."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_agentbench.llm.apis.bedrock_converse.request import written_call
from pytest_agentbench.llm.apis.response import Completion, ResponseReader, ResponseWriter
from pytest_agentbench.llm.eventstream import encode_frame
from pytest_agentbench.llm.json_values import Object, as_count, as_object, as_objects, as_text, dump, given
from pytest_agentbench.llm.tokens import Tokens

_EXCEPTIONS = {
    400: "ValidationException",
    401: "UnrecognizedClientException",
    402: "ServiceQuotaExceededException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    429: "ThrottlingException",
    500: "InternalServerException",
}


class ConverseReader(ResponseReader):
    def _read_whole(self, reply: Object) -> None:
        message = as_object(as_object(reply.get("output")).get("message"))
        for index, block in enumerate(as_objects(message.get("content"))):
            self._read_block(index, block)
        self._read_event({"messageStop": reply, "metadata": reply} if "output" in reply else {})

    def _read_event(self, event: Object) -> None:
        for kind, key in (("contentBlockStart", "start"), ("contentBlockDelta", "delta")):
            if part := as_object(event.get(kind)):
                self._read_block(as_count(part.get("contentBlockIndex")), as_object(part.get(key)))
        if "messageStop" in event:
            self.finish_reason = as_text(as_object(event["messageStop"]).get("stopReason")) or None
            self.finished = True
        if usage := as_object((metadata := as_object(event.get("metadata"))).get("usage")):
            self._note_rate(service_tier=as_object(metadata.get("serviceTier")).get("type"))
            kept = (each for each in as_objects(usage.get("cacheDetails")) if each.get("ttl") != "5m")
            self.tokens = Tokens(
                input=as_count(usage.get("inputTokens")),
                output=as_count(usage.get("outputTokens")),
                cache_read=as_count(usage.get("cacheReadInputTokens")),
                cache_write=as_count(usage.get("cacheWriteInputTokens")),
                cache_write_1h=sum(as_count(each.get("inputTokens")) or 0 for each in kept) or None,
            )

    def _read_block(self, index: int | None, block: Object) -> None:
        self._add_text(block.get("text"))
        if call := as_object(block.get("toolUse")):
            arguments = call.get("input", "")
            text = arguments if isinstance(arguments, str) else dump(arguments).decode()
            self._add_call(index, call.get("toolUseId"), call.get("name"), text)
        if thought := as_object(block.get("reasoningContent")):
            self.has_content = True
            self._add_reasoning(
                index, as_object(thought.get("reasoningText")) or thought, "text", "signature"
            )


class BedrockWriter(ResponseWriter):
    keep_alive = encode_frame("keepAlive", {})
    """AWS's clients pass over an event of a type that they do not know."""

    def billable(self, tokens: Tokens) -> Tokens:
        return tokens

    def error(self, status: int, message: str) -> Object:
        return {"__type": _exception(status), "message": message}

    def error_event(self, status: int, message: str) -> bytes:
        name = _exception(status)
        return encode_frame(name[0].lower() + name[1:], {"message": message}, "exception")


class ConverseWriter(BedrockWriter):
    closing_events = 3

    def whole(self, completion: Completion) -> Object:
        text, calls = completion.message.text, completion.calls("tooluse")
        content = [*([{"text": text}] if text else []), *(written_call(call, call.id) for call in calls)]
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": "max_tokens" if completion.cut_off else "tool_use" if calls else "end_turn",
            "metrics": {"latencyMs": 1},
            **given(usage=completion.tokens and _usage(completion.tokens)),
        }

    def events(self, completion: Completion, asked: Object) -> Iterator[bytes]:
        reply = self.whole(completion)
        yield encode_frame("messageStart", {"role": "assistant"})
        for index, block in enumerate(reply.pop("output")["message"]["content"]):
            place = {"contentBlockIndex": index}
            deltas: list[Object] = [{"text": piece} for piece in completion.pieces]
            if call := block.get("toolUse"):
                deltas = [{"toolUse": {"input": dump(call.pop("input")).decode()}}]
                yield encode_frame("contentBlockStart", place | {"start": block})
            yield from (encode_frame("contentBlockDelta", place | {"delta": delta}) for delta in deltas)
            yield encode_frame("contentBlockStop", place)
        yield encode_frame("messageStop", {"stopReason": reply.pop("stopReason")})
        yield encode_frame("metadata", reply)


def _exception(status: int) -> str:
    return _EXCEPTIONS.get(status, "ServiceUnavailableException" if status > 500 else _EXCEPTIONS[400])


def _usage(tokens: Tokens) -> Object:
    return {
        "inputTokens": tokens.input,
        "outputTokens": tokens.output,
        "totalTokens": tokens.total,
        "cacheReadInputTokens": tokens.cache_read,
        "cacheWriteInputTokens": tokens.cache_write,
        "cacheDetails": [{"ttl": "1h", "inputTokens": tokens.cache_write_1h}]
        if tokens.cache_write_1h
        else [],
    }
