"""Requests to converse."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import ClassVar
from urllib.parse import quote

from pytest_agentbench.llm.apis.request import (
    Attachment,
    Endpoint,
    Output,
    RequestFormat,
    alternating,
    portable_id,
    result_for,
)
from pytest_agentbench.llm.conversation import Conversation, Message, Tool, ToolCall
from pytest_agentbench.llm.json_values import (
    Object,
    as_count,
    as_object,
    as_objects,
    as_text,
    dump,
    given,
    parts_of,
    text_of,
)

COUNT_TOKENS = Endpoint("count-tokens", Output.FREE)
_ATTACHMENTS = {
    "image": Attachment.IMAGE,
    "audio": Attachment.AUDIO,
    **dict.fromkeys(("document", "video"), Attachment.UNSEEN),
}
_PASSED_TO_MODEL = "additionalModelRequestFields"


class BedrockRequest(RequestFormat):
    """The model is in the path, and may be an ARN with slashes in it."""

    def endpoint(self, path: str) -> Endpoint | None:
        model, _, action = path.removeprefix("/model/").rpartition("/")
        found = path.startswith("/model/") and self.endpoints.get(action)
        return replace(found, model=model) if found else None

    def url(self, base: str, endpoint: Endpoint, model_id: str) -> str:
        return f"{base}/model/{quote(model_id, safe='')}/{endpoint.action}"

    def addressed(self, body: Object, model_id: str) -> Object:
        return dict(body)


class ConverseRequest(BedrockRequest):
    history = "messages"
    endpoints: ClassVar[Mapping[str, Endpoint]] = {
        "converse-stream": Endpoint("converse-stream", stream=True),
        "converse": Endpoint("converse"),
        "count-tokens": COUNT_TOKENS,
    }
    setting_paths: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "temperature": ("inferenceConfig", "temperature"),
        "top_p": ("inferenceConfig", "topP"),
        "max_tokens": ("inferenceConfig", "maxTokens"),
        "reasoning_effort": (_PASSED_TO_MODEL, "reasoning_effort"),
    }
    standard_rate: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "serviceTier": ({"type": "default"},),
        "performanceConfig": ({"latency": "standard"},),
        "guardrailConfig": (),
    }
    joins_turns = True

    def write(self, conversation: Conversation) -> Object:
        tools = [
            {
                "toolSpec": given(
                    name=tool.name, description=tool.description, inputSchema={"json": dict(tool.parameters)}
                )
            }
            for tool in conversation.tools
        ]
        return given(
            system=conversation.system and [{"text": conversation.system}],
            messages=alternating(
                (_written(each, conversation.model) for each in conversation.messages), "content"
            ),
            toolConfig=given(tools=tools),
            inferenceConfig=given(temperature=conversation.temperature, maxTokens=conversation.max_output),
        )

    def system(self, body: Object) -> str:
        return text_of(body.get("system"))

    def messages(self, body: Object) -> Iterator[Message]:
        for message in as_objects(body.get("messages")):
            text, blocks = text_of(message.get("content")), as_objects(message.get("content"))
            if message.get("role") == "assistant":
                calls = (
                    ToolCall(
                        as_text(call.get("toolUseId")),
                        as_text(call.get("name")),
                        as_object(call.get("input")),
                    )
                    for call in _each(blocks, "toolUse")
                )
                yield Message("model", text, tuple(calls))
                continue
            for result in (results := _each(blocks, "toolResult")):
                parts = as_objects(result.get("content"))
                said = text_of(parts) or "\n".join(
                    dump(part["json"]).decode() for part in parts if "json" in part
                )
                yield result_for(result.get("toolUseId"), said, failed=result.get("status") == "error")
            if text or not results:
                yield Message("user", text)

    def tools(self, body: Object) -> Iterator[Tool]:
        for spec in _each(as_object(body.get("toolConfig")).get("tools"), "toolSpec"):
            schema = as_object(as_object(spec.get("inputSchema")).get("json"))
            yield Tool(as_text(spec.get("name")), as_text(spec.get("description")), schema)

    def provider_tools(self, body: Object) -> Iterator[str]:
        holders = parts_of(
            [body.get("toolConfig"), *as_objects(body.get("messages"))],
            "tools",
            "content",
            "toolAddition",
            "tool",
        )
        yield from (as_text(tool.get("name")) for tool in _each(list(holders), "systemTool"))
        yield from (as_text(tool.get("type")) for tool in as_objects(_passed(body).get("tools")))

    def attachments(self, body: Object) -> Iterator[Attachment]:
        if "promptVariables" in body:
            yield Attachment.UNSEEN
        for part in parts_of(body.get("messages"), "content", "toolResult"):
            yield from (_ATTACHMENTS[key] for key in part.keys() & _ATTACHMENTS)

    def other_rates(self, body: Object) -> Iterator[str]:
        yield from super().other_rates(body)
        if _passed(body).keys() & {"max_tokens", "max_completion_tokens", "inferenceConfig", "speed"}:
            yield _PASSED_TO_MODEL

    def least_output(self, body: Object) -> int:
        return (as_count(as_object(_passed(body).get("thinking")).get("budget_tokens")) or 0) + 1

    def counting(self, body: Object) -> tuple[Endpoint, Object]:
        return COUNT_TOKENS, {
            "input": {
                "converse": given(**{key: body.get(key) for key in ("messages", "system", "toolConfig")})
            }
        }


def written_call(call: ToolCall, id: str) -> Object:
    return {"toolUse": {"toolUseId": id, "name": call.name, "input": call.arguments or {}}}


def _passed(body: Object) -> Object:
    return as_object(body.get(_PASSED_TO_MODEL))


def _each(blocks: object, kind: str) -> list[Object]:
    return [inner for block in as_objects(blocks) for inner in as_objects(block.get(kind))]


def _written(message: Message, model_id: str) -> tuple[str, list[Object]]:
    if message.answers:
        images = (
            {"image": {"format": kind.removeprefix("image/"), "source": {"bytes": data}}}
            for kind, data in message.images
        )
        result = {
            "toolUseId": portable_id(message.answers, model_id),
            "content": [{"text": message.text}, *images],
        }
        return "user", [{"toolResult": result | given(status="error" if message.failed else None)}]
    blocks: list[Object] = [
        {"reasoningContent": thought if "redactedContent" in thought else {"reasoningText": thought}}
        for thought in message.reasoning.get(model_id, ())
    ]
    if message.text.strip():
        blocks.append({"text": message.text})
    blocks += [written_call(call, portable_id(call, model_id)) for call in message.tool_calls]
    return "assistant" if message.role == "model" else "user", blocks
