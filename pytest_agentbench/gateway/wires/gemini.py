"""Gemini's generateContent."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import ClassVar
from urllib.parse import quote

from pytest_agentbench.gateway.routes import Route
from pytest_agentbench.gateway.shapes import (
    Object,
    as_count,
    as_object,
    as_objects,
    as_text,
    dump,
    parts_of,
    text_of,
)
from pytest_agentbench.gateway.wires.base import Extra, Reader, Refusal, Target, Wire, copies, limit_of
from pytest_agentbench.store.records import Tokens

_PATH = re.compile(r"/v1(?:beta|alpha)?/models/(.+):(generateContent|streamGenerateContent|countTokens)")
_MEDIA = {"image": Extra.IMAGE, "audio": Extra.AUDIO}
_STATUSES = {
    401: "UNAUTHENTICATED",
    402: "FAILED_PRECONDITION",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}


class Gemini(Wire):
    name = "gemini"
    family = "gemini"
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

    def target(self, path: str) -> Target | None:
        if not (found := _PATH.fullmatch(path)):
            return None
        model, action = found.groups()
        return Target(self, action, action == "countTokens", model, action.startswith("stream"))

    def url(self, base: str, target: Target, model_id: str) -> str:
        model = quote(model_id.removeprefix("models/"), safe="")
        query = "?alt=sse" if target.stream else ""
        return f"{base.removesuffix('/v1beta')}/v1beta/models/{model}:{target.action}{query}"

    def addressed(self, body: Object, model_id: str) -> Object:
        body = camel_keys(body)
        body.pop("model", None)
        if "generationConfig" in body:
            body["generationConfig"] = config = camel_keys(body["generationConfig"])
            if "thinkingConfig" in config:
                config["thinkingConfig"] = camel_keys(config["thinkingConfig"])
        return body

    def limit_output(self, body: Object, route: Route) -> int:
        body["generationConfig"] = config = dict(as_object(body.get("generationConfig")))
        if route.paid and config.get("responseModalities") not in (None, [], ["TEXT"], ["text"]):
            raise Refusal("images and audio have rates of their own. Ask for text in 'responseModalities'.")
        thinking = as_count(as_object(config.get("thinkingConfig")).get("thinkingBudget")) or 0
        limit = limit_of(config, "maxOutputTokens", route.model.max_output + thinking)
        return (limit + thinking) * copies(config, "candidateCount")

    def provider_tools(self, body: Object) -> Iterator[str]:
        for tool in as_objects(body.get("tools")):
            for kind, value in camel_keys(tool).items():
                if value is not None and kind not in ("functionDeclarations", "computerUse"):
                    yield kind

    def extras(self, body: Object) -> Iterator[Extra]:
        if body.get("cachedContent"):
            yield Extra.UNSEEN
        contents = [*as_objects(body.get("contents")), *as_objects(body.get("systemInstruction"))]
        for part in parts_of(contents, "parts", "functionResponse", "function_response"):
            for key in part.keys() & {"inlineData", "inline_data", "fileData", "file_data"}:
                kind = as_text(camel_keys(part[key]).get("mimeType")).partition("/")[0]
                yield _MEDIA.get(kind, Extra.UNSEEN)

    def system(self, body: Object) -> str:
        return text_of(as_object(body.get("systemInstruction")).get("parts"))

    def follows_tool(self, body: Object) -> bool:
        last = as_objects(body.get("contents"))[-1:]
        return any("functionResponse" in camel_keys(part) for part in parts_of(last, "parts"))

    def reader(self, asked: Object) -> Reader:
        return _GeminiReader()

    def error(self, status: int, message: str) -> Object:
        name = _STATUSES.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
        return {"error": {"code": status, "message": message, "status": name}}


class _GeminiReader(Reader):
    def read(self, reply: Object) -> None:
        self.read_event(reply)
        self.finished |= "candidates" in reply or "usageMetadata" in reply

    def read_event(self, event: Object) -> bool:
        self.served = as_text(event.get("modelVersion")) or self.served
        self._read_usage(as_object(event.get("usageMetadata")))
        reason = as_object(event.get("promptFeedback")).get("blockReason")
        for candidate in as_objects(event.get("candidates")):
            reason = candidate.get("finishReason") or reason
            for part in as_objects(as_object(candidate.get("content")).get("parts")):
                self._read_part(part)
            searches = as_object(candidate.get("groundingMetadata")).get("webSearchQueries")
            if isinstance(searches, list):
                self.provider_calls = max(self.provider_calls, len(searches))
        if as_text(reason):
            self.finish_reason, self.finished = reason, True
        return True

    def _read_part(self, part: Object) -> None:
        if call := as_object(part.get("functionCall")):
            self._called(call.get("name"))
            self._said(dump(call.get("args", {})).decode())
        elif part.get("thought") or part.keys() - {"text", "thought", "thoughtSignature"}:
            self.has_content = True
        else:
            self._said(part.get("text"))

    def _read_usage(self, usage: Object) -> None:
        """Each event has running totals, and leaves out those that are zero."""
        if not (prompt := as_count(usage.get("promptTokenCount"))):
            return
        cached, thoughts = (
            as_count(usage.get("cachedContentTokenCount")),
            as_count(usage.get("thoughtsTokenCount")),
        )
        self.tokens = Tokens(
            input=max(prompt - (cached or 0), 0) + (as_count(usage.get("toolUsePromptTokenCount")) or 0),
            output=(as_count(usage.get("candidatesTokenCount")) or 0) + (thoughts or 0),
            cache_read=cached,
            reasoning=thoughts,
        )


def camel_keys(value: object) -> Object:
    """Gemini takes both `max_output_tokens` and `maxOutputTokens`, so a limit could hide under either."""
    return {
        re.sub("_([a-z])", lambda found: found[1].upper(), key): item
        for key, item in as_object(value).items()
    }
