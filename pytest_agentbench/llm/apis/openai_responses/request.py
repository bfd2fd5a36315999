"""Requests for responses."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import dropwhile, takewhile
from typing import ClassVar

from pytest_agentbench.llm.apis.openai_chat.request import ACCOUNT_HEADERS, is_instruction
from pytest_agentbench.llm.apis.request import (
    Attachment,
    Endpoint,
    Output,
    Refusal,
    RequestFormat,
    declaration,
    portable_id,
    result_for,
    tool_from,
    whole_replies,
)
from pytest_agentbench.llm.apis.response import call_from
from pytest_agentbench.llm.conversation import Conversation, Message, Tool
from pytest_agentbench.llm.json_values import (
    Object,
    as_object,
    as_objects,
    as_text,
    dump,
    given,
    parts_of,
    text_of,
)

_CLIENT_TOOLS = (
    "function",
    "custom",
    "namespace",
    "local_shell",
    "apply_patch",
    "computer",
    "computer_use_preview",
)
_ATTACHMENTS = {
    **dict.fromkeys(("input_image", "computer_screenshot"), Attachment.IMAGE),
    **dict.fromkeys(("input_file", "item_reference", "compaction"), Attachment.UNSEEN),
    "input_audio": Attachment.AUDIO,
}


class ResponsesRequest(RequestFormat):
    history = "input"
    endpoints: ClassVar[Mapping[str, Endpoint]] = {
        "responses": Endpoint("responses"),
        "responses/compact": Endpoint("responses/compact", Output.SUMMARY),
        "responses/input_tokens": Endpoint("responses/input_tokens", Output.FREE),
    }
    headers: ClassVar[Mapping[str, str | None]] = {"openai-beta": None, **ACCOUNT_HEADERS}
    setting_paths: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "max_tokens": ("max_output_tokens",),
        "reasoning_effort": ("reasoning", "effort"),
    }
    standard_rate: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "service_tier": ("auto", "default"),
        "models": (),
        "preset": (),
    }

    def write(self, conversation: Conversation) -> Object:
        return given(
            model=conversation.model,
            instructions=conversation.system,
            input=[item for each in conversation.messages for item in _written(each, conversation.model)],
            # By default a schema is strict here, which makes every argument required.
            tools=[
                {"type": "function", "strict": False, **declaration(tool, "parameters")}
                for tool in conversation.tools
            ],
            temperature=conversation.temperature,
            max_output_tokens=conversation.max_output,
            store=False,
            include=["reasoning.encrypted_content"],
            stream=True,
        )

    def system(self, body: Object) -> str:
        opening = (item.get("content") for item in takewhile(is_instruction, as_objects(body.get("input"))))
        return "\n".join(filter(None, map(text_of, (body.get("instructions"), *opening))))

    def messages(self, body: Object) -> Iterator[Message]:
        if isinstance(items := body.get("input"), str):
            return iter([Message("user", items)])
        return whole_replies(filter(None, map(_message, dropwhile(is_instruction, as_objects(items)))))

    def tools(self, body: Object) -> Iterator[Tool]:
        return (tool_from(tool, "parameters") for tool in _tools(body))

    def continues(self, body: Object) -> bool:
        return bool(body.get("previous_response_id") or body.get("conversation"))

    def provider_tools(self, body: Object) -> Iterator[str]:
        for tool in _tools(body):
            local = (
                tool.get("execution") == "client" or as_object(tool.get("environment")).get("type") == "local"
            )
            if (kind := as_text(tool.get("type"))) not in _CLIENT_TOOLS and not local:
                yield kind
        if body.get("prompt"):
            yield "prompt"  # A stored prompt may name any tool.
        yield from (as_text(plugin.get("id")) for plugin in as_objects(body.get("plugins")))

    def attachments(self, body: Object) -> Iterator[Attachment]:
        if self.continues(body):
            yield Attachment.UNSEEN
        for part in parts_of(body.get("input"), "content", "output"):
            kind = as_text(part.get("type"))
            if attachment := _ATTACHMENTS.get(kind):
                yield attachment
            elif part.keys() == {"id"} or (kind == "reasoning" and not part.get("encrypted_content")):
                yield Attachment.UNSEEN

    def least_output(self, body: Object) -> int:
        return 16

    def counting(self, body: Object) -> tuple[Endpoint, Object]:
        counted = ("model", "input", "instructions", "tools", "tool_choice", "text", "reasoning")
        return self.endpoints["responses/input_tokens"], {key: body[key] for key in counted if key in body}

    def ask_for_usage(self, body: Object) -> None:
        if body.get("background"):
            raise Refusal("a background response does not report its usage. Leave out 'background'.")


def call_in(item: Object) -> tuple[object, str, str, bool]:
    """A call's id, name and arguments, and whether those are plain text. Each kind of tool has its own item."""
    kind = as_text(item.get("type"))
    arguments = (
        item.get("arguments") or item.get("input") or item.get("action") or item.get("operation") or ""
    )
    return (
        item.get("call_id") or item.get("id"),
        as_text(item.get("name")) or kind.removesuffix("_call"),
        arguments if isinstance(arguments, str) else dump(arguments).decode(),
        kind == "custom_tool_call",
    )


def _tools(body: Object) -> list[Object]:
    # Items of the input can bring tools too.
    holders = (body, *as_objects(body.get("input")))
    return [tool for holder in holders for tool in parts_of(holder.get("tools"), "tools")][::-1]


def _message(item: Object) -> Message | None:
    kind = as_text(item.get("type"))
    if kind.endswith("_output"):
        output = item.get("output")
        return result_for(item.get("call_id"), text_of(output) or (dump(output).decode() if output else ""))
    if kind.endswith("_call"):
        return Message("model", tool_calls=(call_from(*call_in(item)),))
    if item.get("role") == "assistant":
        return Message("model", text_of(item.get("content")))
    if item.get("role") and "content" in item:
        return Message("system" if is_instruction(item) else "user", text_of(item.get("content")))
    return None


def _written(message: Message, model_id: str) -> Iterator[Object]:
    if message.answers:
        images = [
            {"type": "input_image", "image_url": f"data:{kind};base64,{data}"}
            for kind, data in message.images
        ]
        yield {
            "type": "function_call_output",
            "call_id": portable_id(message.answers, model_id),
            "output": [{"type": "input_text", "text": message.text}, *images] if images else message.text,
        }
        return
    yield from message.reasoning.get(model_id, ())
    if message.text or not message.tool_calls:
        yield {"role": "assistant" if message.role == "model" else message.role, "content": message.text}
    for call in message.tool_calls:
        arguments = dump(call.arguments or {}).decode()
        yield {
            "type": "function_call",
            "call_id": portable_id(call, model_id),
            "name": call.name,
            "arguments": arguments,
        }
