"""Requests to generate content."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import ClassVar
from urllib.parse import quote

from pytest_agentbench.llm.apis.request import (
    Attachment,
    Endpoint,
    Output,
    RequestFormat,
    alternating,
    count_of,
    declaration,
    portable_id,
    result_for,
    tool_from,
    whole_replies,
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

_PATH = re.compile(r"/v1(?:beta|alpha)?/models/(.+):(generateContent|streamGenerateContent|countTokens)")
_MEDIA = {"image": Attachment.IMAGE, "audio": Attachment.AUDIO}
_UNSIGNED = {"thoughtSignature": "skip_thought_signature_validator"}
"""Gemini wants its signature back with each call, and takes this for a call that another model made."""
_RESULT_KEYS = ("output", "error", "result", "return_value", "content")
"""A result must be an object, so clients put a tool's text under one of these."""


class GeminiRequest(RequestFormat):
    history = "contents"
    setting_paths: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "temperature": ("generationConfig", "temperature"),
        "top_p": ("generationConfig", "topP"),
        "top_k": ("generationConfig", "topK"),
        "seed": ("generationConfig", "seed"),
        "max_tokens": ("generationConfig", "maxOutputTokens"),
        "reasoning_effort": ("generationConfig", "thinkingConfig", "thinkingLevel"),
    }
    standard_rate: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "serviceTier": ("standard", "STANDARD", "unspecified")
    }
    joins_turns = True

    def endpoint(self, path: str) -> Endpoint | None:
        if not (found := _PATH.fullmatch(path)):
            return None
        model, action = found.groups()
        return Endpoint(
            action,
            Output.FREE if action == "countTokens" else Output.REPLY,
            model,
            action.startswith("stream"),
        )

    def url(self, base: str, endpoint: Endpoint, model_id: str) -> str:
        model = quote(model_id.removeprefix("models/"), safe="")
        query = "?alt=sse" if endpoint.stream else ""
        return f"{base.removesuffix('/v1beta')}/v1beta/models/{model}:{endpoint.action}{query}"

    def path(self, model_id: str) -> str:
        return self.url("", Endpoint("streamGenerateContent", stream=True), model_id)

    def write(self, conversation: Conversation) -> Object:
        functions = [declaration(tool, "parametersJsonSchema") for tool in conversation.tools]
        turns = (_written(message, conversation.model) for message in conversation.messages)
        return given(
            systemInstruction=conversation.system and {"parts": [{"text": conversation.system}]},
            contents=alternating(turns, "parts"),
            tools=functions and [{"functionDeclarations": functions}],
            generationConfig=given(
                temperature=conversation.temperature, maxOutputTokens=conversation.max_output
            ),
        )

    def system(self, body: Object) -> str:
        return text_of(as_object(body.get("systemInstruction")).get("parts"))

    def messages(self, body: Object) -> Iterator[Message]:
        return whole_replies(
            each for content in as_objects(body.get("contents")) for each in _messages(content)
        )

    def tools(self, body: Object) -> Iterator[Tool]:
        for group in as_objects(body.get("tools")):
            for tool in as_objects(camel_keys(group).get("functionDeclarations")):
                yield tool_from(camel_keys(tool), "parametersJsonSchema", "parameters")

    def provider_tools(self, body: Object) -> Iterator[str]:
        for tool in as_objects(body.get("tools")):
            for kind, value in camel_keys(tool).items():
                if value is not None and kind not in ("functionDeclarations", "computerUse"):
                    yield kind

    def attachments(self, body: Object) -> Iterator[Attachment]:
        if body.get("cachedContent"):
            yield Attachment.UNSEEN
        contents = [*as_objects(body.get("contents")), *as_objects(body.get("systemInstruction"))]
        for part in parts_of(contents, "parts", "functionResponse", "function_response"):
            for key in part.keys() & {"inlineData", "inline_data", "fileData", "file_data"}:
                kind = as_text(camel_keys(part[key]).get("mimeType")).partition("/")[0]
                yield _MEDIA.get(kind, Attachment.UNSEEN)

    def other_rates(self, body: Object) -> Iterator[str]:
        yield from super().other_rates(body)
        if _config(body).get("responseModalities") not in (None, [], ["TEXT"], ["text"]):
            yield "responseModalities"

    def addressed(self, body: Object, model_id: str) -> Object:
        body = camel_keys(body)
        body.pop("model", None)
        if "generationConfig" in body:
            body["generationConfig"] = config = camel_keys(body["generationConfig"])
            if "thinkingConfig" in config:
                config["thinkingConfig"] = camel_keys(config["thinkingConfig"])
        return body

    def counting(self, body: Object) -> tuple[Endpoint, Object]:
        # The plain form of this call takes only contents, so the rest is counted as text.
        rest = dump({key: value for key, value in body.items() if key != "contents"}).decode()
        contents = [*as_objects(body.get("contents")), {"role": "user", "parts": [{"text": rest}]}]
        return Endpoint("countTokens", Output.FREE), {"contents": contents}

    def thinking_budget(self, body: Object) -> int:
        return as_count(as_object(_config(body).get("thinkingConfig")).get("thinkingBudget")) or 0

    def copies(self, body: Object) -> int:
        return count_of(_config(body), "candidateCount")


def camel_keys(value: object) -> Object:
    """Gemini takes both `max_output_tokens` and `maxOutputTokens`, so a limit could hide under either."""
    return {
        re.sub("_([a-z])", lambda found: found[1].upper(), key) if "_" in key else key: item
        for key, item in as_object(value).items()
    }


def _config(body: Object) -> Object:
    return as_object(body.get("generationConfig"))


def _messages(content: Object) -> Iterator[Message]:
    parts = [camel_keys(part) for part in as_objects(content.get("parts")) if not part.get("thought")]
    if content.get("role") == "model":
        calls = (
            ToolCall(as_text(call.get("id")), as_text(call.get("name")), as_object(call.get("args")))
            for part in parts
            for call in as_objects(part.get("functionCall"))
        )
        yield Message("model", "".join(as_text(part.get("text")) for part in parts), tuple(calls))
        return
    results = [_result(result) for part in parts for result in as_objects(part.get("functionResponse"))]
    yield from results
    if (text := text_of(parts)) or not results:
        yield Message("user", text)


def _result(result: Object) -> Message:
    response = as_object(result.get("response"))
    value = next((response[key] for key in _RESULT_KEYS if response.keys() == {key}), response)
    text = value if isinstance(value, str) else dump(value).decode()
    return result_for(result.get("id"), text, result.get("name"), failed=response.keys() == {"error"})


def _written(message: Message, model_id: str) -> tuple[str, list[Object]]:
    if answered := message.answers:
        response = {"error" if message.failed else "output": message.text}
        result = {"id": portable_id(answered, model_id), "name": answered.name, "response": response}
        images: list[Object] = [
            {"inlineData": {"mimeType": kind, "data": data}} for kind, data in message.images
        ]
        return "user", [{"functionResponse": result}, *images]
    parts: list[Object] = [{"text": message.text}] if message.text else []
    signatures = message.reasoning.get(model_id) or [_UNSIGNED] * len(message.tool_calls)
    for call, signature in zip(message.tool_calls, signatures, strict=False):
        function = {"id": portable_id(call, model_id), "name": call.name, "args": call.arguments or {}}
        parts.append({"functionCall": function, **signature})
    return "model" if message.role == "model" else "user", parts
