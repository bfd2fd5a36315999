"""Amazon Bedrock's InvokeModel for Claude: Anthropic's messages, in AWS's paths and frames."""

from __future__ import annotations

import base64
import binascii
from collections.abc import Iterator, Mapping
from typing import ClassVar

from pytest_agentbench.llm.apis.anthropic.request import MessagesRequest
from pytest_agentbench.llm.apis.anthropic.response import MessagesReader, MessagesWriter
from pytest_agentbench.llm.apis.api import Api
from pytest_agentbench.llm.apis.bedrock_converse import BEDROCK
from pytest_agentbench.llm.apis.bedrock_converse.request import COUNT_TOKENS, BedrockRequest
from pytest_agentbench.llm.apis.bedrock_converse.response import BedrockWriter
from pytest_agentbench.llm.apis.request import Endpoint, Refusal
from pytest_agentbench.llm.apis.response import Completion
from pytest_agentbench.llm.conversation import Conversation
from pytest_agentbench.llm.eventstream import EVENT_STREAM, encode_frame
from pytest_agentbench.llm.json_values import Object, as_object, as_text, dump, load
from pytest_agentbench.llm.sse import EventSplitter

STREAM, WHOLE = Endpoint("invoke-with-response-stream", stream=True), Endpoint("invoke")


class InvokeRequest(BedrockRequest, MessagesRequest):
    endpoints: ClassVar[Mapping[str, Endpoint]] = {STREAM.action: STREAM, WHOLE.action: WHOLE}
    headers: ClassVar[Mapping[str, str | None]] = {}

    def write(self, conversation: Conversation) -> Object:
        return from_messages(super().write(conversation))

    def ask_for_usage(self, body: Object) -> None:
        if "anthropic_version" not in body:
            raise Refusal("InvokeModel is metered only for Claude, whose format is known. Use Converse.")

    def counting(self, body: Object) -> tuple[Endpoint, Object]:
        content = base64.b64encode(dump({"max_tokens": self.least_output(body), **body})).decode()
        return COUNT_TOKENS, {"input": {"invokeModel": {"body": content}}}


class InvokeReader(MessagesReader):
    def _read_event(self, event: Object) -> None:
        inner = unwrapped(event)
        self._read_error(inner)
        super()._read_event(inner)


class InvokeWriter(BedrockWriter, MessagesWriter):
    def events(self, completion: Completion, asked: Object) -> Iterator[bytes]:
        for event in EventSplitter().feed(b"".join(super().events(completion, asked))):
            yield encode_frame("chunk", {"bytes": base64.b64encode(event.data).decode()})


def from_messages(body: Object) -> Object:
    kept = {key: value for key, value in body.items() if key not in ("model", "stream")}
    return {"anthropic_version": "bedrock-2023-05-31", **kept}


def unwrapped(event: Object) -> Object:
    """The event of Anthropic's that a `chunk` holds."""
    try:
        return load(base64.b64decode(as_text(as_object(event.get("chunk")).get("bytes")))) or {}
    except (binascii.Error, ValueError):
        return {}


API = Api("bedrock-invoke", BEDROCK, InvokeRequest(), InvokeReader, InvokeWriter(), EVENT_STREAM)
