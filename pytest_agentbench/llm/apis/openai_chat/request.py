"""Requests for chat completions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import dropwhile, groupby, takewhile
from typing import ClassVar

from pytest_agentbench.llm.apis.request import (
    Attachment,
    Endpoint,
    RequestFormat,
    count_of,
    declaration,
    portable_id,
    result_for,
    tool_from,
)
from pytest_agentbench.llm.apis.response import call_from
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

ACCOUNT_HEADERS = dict.fromkeys(("openai-organization", "openai-project"))
MESSAGE_KEYS = "message"
"""The `type` of the part of a reply's reasoning that goes back as keys of the message itself."""
_LIMITS = ("max_tokens", "max_completion_tokens")
_IMAGES_OF_RESULTS = "These are the images of the tool results above."
_ATTACHMENTS = {
    "image_url": Attachment.IMAGE,
    "file": Attachment.UNSEEN,
    "video_url": Attachment.UNSEEN,
    "input_audio": Attachment.AUDIO,
}


class ChatRequest(RequestFormat):
    history = "messages"
    endpoints: ClassVar[Mapping[str, Endpoint]] = {"chat/completions": Endpoint("chat/completions")}
    headers: ClassVar[Mapping[str, str | None]] = ACCOUNT_HEADERS
    standard_rate: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "service_tier": ("auto", "default"),
        "modalities": (["text"],),
        **dict.fromkeys(("audio", "prediction", "models", "preset"), ()),
    }

    def write(self, conversation: Conversation) -> Object:
        system = [Message("system", conversation.system)] if conversation.system else []
        return given(
            model=conversation.model,
            messages=list(_history((*system, *conversation.messages), conversation.model)),
            tools=[
                {"type": "function", "function": declaration(tool, "parameters")}
                for tool in conversation.tools
            ],
            temperature=conversation.temperature,
            max_tokens=conversation.max_output,
            stream=True,
            stream_options={"include_usage": True},
        )

    def system(self, body: Object) -> str:
        opening = takewhile(is_instruction, as_objects(body.get("messages")))
        return "\n".join(text_of(message.get("content")) for message in opening)

    def messages(self, body: Object) -> Iterator[Message]:
        for message in dropwhile(is_instruction, as_objects(body.get("messages"))):
            text = text_of(message.get("content"))
            match message.get("role"):
                case "assistant":
                    yield Message("model", text, tuple(map(_call, calls_in(message))))
                case "tool" | "function":
                    yield result_for(message.get("tool_call_id"), text, message.get("name"))
                case "user" if text == _IMAGES_OF_RESULTS:
                    pass
                case _:
                    yield Message("system" if is_instruction(message) else "user", text)

    def tools(self, body: Object) -> Iterator[Tool]:
        return (tool_from(function_of(tool), "parameters") for tool in as_objects(body.get("tools")))

    def provider_tools(self, body: Object) -> Iterator[str]:
        for tool in as_objects(body.get("tools")):
            if (kind := as_text(tool.get("type"))) not in ("", "function", "custom"):
                yield kind
        if body.get("web_search_options") is not None:
            yield "web_search"
        yield from (as_text(plugin.get("id")) for plugin in as_objects(body.get("plugins")))

    def attachments(self, body: Object) -> Iterator[Attachment]:
        for part in parts_of(body.get("messages"), "content"):
            if kind := Attachment.AUDIO if part.get("audio") else _ATTACHMENTS.get(as_text(part.get("type"))):
                yield kind

    def ask_for_usage(self, body: Object) -> None:
        if body.get("stream"):
            body["stream_options"] = as_object(body.get("stream_options")) | {"include_usage": True}

    def output_limit(self, body: Object) -> int | None:
        return max(as_count(body.get(key)) or 0 for key in _LIMITS) or None

    def set_output_limit(self, body: Object, limit: int, at_vendor: bool) -> None:
        # OpenAI's reasoning models take only the newer name, and many other servers only the older.
        named = [key for key in _LIMITS if as_count(body.pop(key, None))]
        body.update(dict.fromkeys(["max_completion_tokens"] if at_vendor else named or ["max_tokens"], limit))

    def copies(self, body: Object) -> int:
        return count_of(body, "n", "best_of")


def is_instruction(message: Object) -> bool:
    return message.get("role") in ("system", "developer")


def calls_in(message: Object) -> list[Object]:
    """With the one call of the older `function_call`."""
    older = as_objects(message.get("function_call"))
    return as_objects(message.get("tool_calls")) or [{"index": 0, "function": each} for each in older]


def function_of(holder: Object) -> Object:
    return as_object(holder.get("function") or holder.get("custom"))


def written_call(call: ToolCall, id: str, arguments: str) -> Object:
    return {"id": id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def _call(call: Object) -> ToolCall:
    function = function_of(call)
    arguments = function.get("arguments") or function.get("input")
    return call_from(call.get("id"), function.get("name"), arguments, bool(call.get("custom")))


def _history(messages: Sequence[Message], model_id: str) -> Iterator[Object]:
    """A result can hold only text, so its images follow the last result of the turn."""
    for _, neighbours in groupby(messages, lambda message: message.role):
        group = list(neighbours)
        yield from (_written(message, model_id) for message in group)
        if urls := [f"data:{kind};base64,{data}" for message in group for kind, data in message.images]:
            images = ({"type": "image_url", "image_url": {"url": url}} for url in urls)
            yield {"role": "user", "content": [{"type": "text", "text": _IMAGES_OF_RESULTS}, *images]}


def _written(message: Message, model_id: str) -> Object:
    if message.answers:
        return {
            "role": "tool",
            "tool_call_id": portable_id(message.answers, model_id),
            "content": message.text,
        }
    calls = [
        written_call(call, portable_id(call, model_id), dump(call.arguments or {}).decode())
        | dict(call.extra if call.model == model_id else {})
        for call in message.tool_calls
    ]
    thoughts = message.reasoning.get(model_id, ())
    own = next((each for each in thoughts if each.get("type") == MESSAGE_KEYS), {})
    return {
        "role": "assistant" if message.role == "model" else message.role,
        "content": message.text or (None if calls else ""),
        **given(tool_calls=calls, reasoning_details=[each for each in thoughts if each is not own]),
        **{key: value for key, value in own.items() if key != "type"},
    }
