"""Requests for messages."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import ClassVar

from pytest_agentbench.llm.apis.request import (
    Attachment,
    Endpoint,
    Output,
    RequestFormat,
    alternating,
    declaration,
    portable_id,
    result_for,
    tool_from,
)
from pytest_agentbench.llm.conversation import Conversation, Message, Tool, ToolCall
from pytest_agentbench.llm.json_values import (
    Object,
    as_count,
    as_object,
    as_objects,
    as_text,
    given,
    parts_of,
    text_of,
)

_CLIENT_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "memory_", "browser_toolset", "wait")
_ATTACHMENTS = {
    "image": Attachment.IMAGE,
    **dict.fromkeys(("document", "container_upload", "compaction"), Attachment.UNSEEN),
}
_WITHOUT_SAMPLING = "2026-10-21"
"""The version from which the API has no `temperature`, `top_p` or `top_k`."""
_BILLING_LINE = "x-anthropic-billing-header:"


class MessagesRequest(RequestFormat):
    history = "messages"
    endpoints: ClassVar[Mapping[str, Endpoint]] = {
        "messages": Endpoint("messages"),
        "messages/count_tokens": Endpoint("messages/count_tokens", Output.FREE),
    }
    headers: ClassVar[Mapping[str, str | None]] = {
        "anthropic-version": "2023-06-01",
        "anthropic-beta": None,
        "anthropic-workspace-id": None,
    }
    setting_paths: ClassVar[Mapping[str, tuple[str, ...]]] = {"reasoning_effort": ("output_config", "effort")}
    standard_rate: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "service_tier": ("auto", "standard_only"),
        "speed": ("standard",),
        "inference_geo": ("global",),
        "fallbacks": (),
    }
    joins_turns = True
    needs_limit = True

    def url(self, base: str, endpoint: Endpoint, model_id: str) -> str:
        return f"{base.removesuffix('/v1')}/v1/{endpoint.action}"

    def write(self, conversation: Conversation) -> Object:
        turns = (_written(message, conversation.model) for message in conversation.messages)
        return given(
            model=conversation.model,
            system=conversation.system,
            messages=alternating(turns, "content"),
            tools=[declaration(tool, "input_schema") for tool in conversation.tools],
            temperature=conversation.temperature,
            max_tokens=conversation.max_output,
            stream=True,
        )

    def system(self, body: Object) -> str:
        text = text_of(body.get("system"))
        # Claude Code opens with a line for the provider that changes from request to request.
        return text.partition("\n")[2] if text.startswith(_BILLING_LINE) else text

    def messages(self, body: Object) -> Iterator[Message]:
        for message in as_objects(body.get("messages")):
            text, blocks = text_of(message.get("content")), as_objects(message.get("content"))
            if message.get("role") == "assistant":
                calls = (
                    ToolCall(
                        as_text(block.get("id")), as_text(block.get("name")), as_object(block.get("input"))
                    )
                    for block in blocks
                    if is_call(block)
                )
                yield Message("model", text, tuple(calls))
                continue
            results = [block for block in blocks if block.get("type") == "tool_result"]
            for block in results:
                failed = bool(block.get("is_error"))
                yield result_for(block.get("tool_use_id"), text_of(block.get("content")), failed=failed)
            if text or not results:
                yield Message("system" if message.get("role") == "system" else "user", text)

    def tools(self, body: Object) -> Iterator[Tool]:
        return (tool_from(tool, "input_schema") for tool in as_objects(body.get("tools")))

    def continues(self, body: Object) -> bool:
        return bool(body.get("thread") or body.get("resumption"))

    def provider_tools(self, body: Object) -> Iterator[str]:
        blocks = parts_of(body.get("messages"), "content")
        added = (as_object(block.get("tool")) for block in blocks if block.get("type") == "tool_addition")
        defined = (tool.get("definition", tool) for tool in added if tool.get("type") != "tool_reference")
        for tool in as_objects([*as_objects(body.get("tools")), *defined]):
            if (kind := as_text(tool.get("type"))) and not kind.startswith(_CLIENT_TOOLS):
                yield kind
        yield from (key for key in ("mcp_servers", "container") if body.get(key))

    def attachments(self, body: Object) -> Iterator[Attachment]:
        if self.continues(body):
            yield Attachment.UNSEEN
        for part in parts_of(body.get("messages"), "content"):
            if attachment := _ATTACHMENTS.get(as_text(part.get("type"))):
                yield attachment

    def output_limit(self, body: Object) -> int | None:
        return as_count(body.get("max_tokens"))  # A limit of 0 only warms the cache.

    def least_output(self, body: Object) -> int:
        return (as_count(as_object(body.get("thinking")).get("budget_tokens")) or 0) + 1

    def counting(self, body: Object) -> tuple[Endpoint, Object]:
        counted = ("model", "messages", "system", "tools", "tool_choice", "thinking", "output_config")
        return self.endpoints["messages/count_tokens"], {key: body[key] for key in counted if key in body}

    def unsupported(self, body: Object, headers: Mapping[str, str]) -> Iterator[str]:
        if headers.get("anthropic-version", "") >= _WITHOUT_SAMPLING:
            yield from (key for key in ("temperature", "top_p", "top_k") if key in body)


def is_call(block: Object) -> bool:
    return as_text(block.get("type")).endswith("tool_use")


def written_call(call: ToolCall, id: str) -> Object:
    return {"type": "tool_use", "id": id, "name": call.name, "input": call.arguments or {}}


def _written(message: Message, model_id: str) -> tuple[str, list[Object]]:
    if message.answers:
        images = [
            {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}
            for kind, data in message.images
        ]
        content = [{"type": "text", "text": message.text}, *images] if images else message.text
        result = given(tool_use_id=portable_id(message.answers, model_id), content=content)
        return "user", [{"type": "tool_result", "is_error": message.failed, **result}]
    blocks = list(message.reasoning.get(model_id, ()))
    if message.text.strip():
        blocks.append({"type": "text", "text": message.text})
    blocks += [written_call(call, portable_id(call, model_id)) for call in message.tool_calls]
    return "assistant" if message.role == "model" else "user", blocks
