"""OpenAI's responses."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import ClassVar

from pytest_agentbench.gateway.routes import Route
from pytest_agentbench.gateway.shapes import Object, as_object, as_objects, as_text, parts_of, text_of
from pytest_agentbench.gateway.sse import encode_event
from pytest_agentbench.gateway.wires.base import Extra, Reader, Refusal, Wire, limit_of
from pytest_agentbench.gateway.wires.chat import instructions_in, openai_tokens, stated_charge

_CLIENT_TOOLS = (
    "function",
    "custom",
    "namespace",
    "local_shell",
    "apply_patch",
    "computer",
    "computer_use_preview",
)
_BILLED_CALLS = ("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call")
_CLOSING = ("response.completed", "response.incomplete", "response.failed")
_EXTRAS = {
    "input_image": Extra.IMAGE,
    "computer_screenshot": Extra.IMAGE,
    "input_file": Extra.UNSEEN,
    "item_reference": Extra.UNSEEN,
    "compaction": Extra.UNSEEN,
    "input_audio": Extra.AUDIO,
}


class Responses(Wire):
    name = "openai-responses"
    family = "openai"
    history = "input"
    paths: ClassVar[Mapping[str, bool]] = {"responses": False, "responses/input_tokens": True}
    headers: ClassVar[Mapping[str, str | None]] = {"openai-beta": None}
    setting_paths: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "max_tokens": ("max_output_tokens",),
        "reasoning_effort": ("reasoning", "effort"),
    }
    standard_rate: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "service_tier": ("auto", "default"),
        "models": (),
        "preset": (),
    }

    def limit_output(self, body: Object, route: Route) -> int:
        if body.get("background"):
            raise Refusal("a background response does not report its usage. Leave out 'background'.")
        return limit_of(body, "max_output_tokens", route.model.max_output)

    def provider_tools(self, body: Object) -> Iterator[str]:
        # Items of the input can bring tools too.
        for holder in (body, *as_objects(body.get("input"))):
            for tool in parts_of(holder.get("tools"), "tools"):
                kind = as_text(tool.get("type"))
                local = (
                    tool.get("execution") == "client"
                    or as_object(tool.get("environment")).get("type") == "local"
                )
                if kind not in _CLIENT_TOOLS and not local:
                    yield kind
        if body.get("prompt"):
            yield "prompt"  # A stored prompt may name any tool.
        yield from (as_text(plugin.get("id")) for plugin in as_objects(body.get("plugins")))

    def extras(self, body: Object) -> Iterator[Extra]:
        if body.get("previous_response_id") or body.get("conversation"):
            yield Extra.UNSEEN
        for part in parts_of(body.get("input"), "content", "output"):
            kind = as_text(part.get("type"))
            if extra := _EXTRAS.get(kind):
                yield extra
            elif part.keys() == {"id"} or (kind == "reasoning" and not part.get("encrypted_content")):
                yield Extra.UNSEEN

    def system(self, body: Object) -> str:
        return "\n".join(
            filter(None, [text_of(body.get("instructions")), *instructions_in(body.get("input"))])
        )

    def follows_tool(self, body: Object) -> bool:
        return any(
            as_text(item.get("type")).endswith("_output") for item in as_objects(body.get("input"))[-1:]
        )

    def reader(self, asked: Object) -> Reader:
        return _ResponsesReader()

    def error_event(self, status: int, message: str) -> bytes:
        event = {"type": "error", "code": str(status), "message": message, **self.error(status, message)}
        return encode_event(event, "error")


class _ResponsesReader(Reader):
    def read(self, reply: Object) -> None:
        self.served = as_text(reply.get("model")) or self.served
        self._read_error(reply)
        usage = as_object(reply.get("usage"))
        self.tokens, self.charge = openai_tokens(usage, "input_tokens", "output_tokens"), stated_charge(usage)
        status = as_text(reply.get("status"))
        self.finish_reason = (
            as_text(as_object(reply.get("incomplete_details")).get("reason")) or status or None
        )
        self.finished = status not in ("queued", "in_progress") and ("output" in reply or bool(usage))
        if status == "failed" and self.error is None:
            self.error = {"message": "the response failed"}
        if items := as_objects(reply.get("output")):
            # The closing event restates what the stream has said.
            self.text, self.tool_calls, self.provider_calls = "", [], 0
            for item in items:
                self._read_item(item)

    def read_event(self, event: Object) -> bool:
        kind = as_text(event.get("type"))
        if kind.endswith(".delta"):
            self.has_content = True
            if kind == "response.output_text.delta":
                self._said(event.get("delta"))
        elif kind == "response.output_item.done":
            if (item := as_object(event.get("item"))).get("type") != "message" or not self.text:
                self._read_item(item)
        elif kind in _CLOSING:
            self.read(as_object(event.get("response")))
            self.finished = True
        elif kind == "error":
            self.error = self.error or event
        return True

    def _read_item(self, item: Object) -> None:
        kind = as_text(item.get("type"))
        if kind == "message":
            for part in as_objects(item.get("content")):
                self._said(part.get("text") or part.get("refusal"))
        elif kind.endswith("_call"):
            self._called(item.get("name") or kind.removesuffix("_call"))
            self._said(item.get("arguments") or item.get("input"))
            self.provider_calls += kind in _BILLED_CALLS
