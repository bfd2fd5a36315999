"""Anthropic's messages."""

from __future__ import annotations

from pytest_agentbench.agents.conversation import Message
from pytest_agentbench.agents.dialects.base import Dialect, PartialCall, alternating, given, portable_id
from pytest_agentbench.gateway.shapes import Object, as_count, as_object, as_objects, as_text, dump
from pytest_agentbench.gateway.wires.messages import Messages


class Anthropic(Dialect):
    wire = Messages()

    @property
    def path(self) -> str:
        return "/v1/messages"

    def body(self) -> Object:
        question = self.question
        return given(
            model=self.model_id,
            system=question.system,
            messages=alternating(map(self._written, question.messages), "content"),
            tools=[
                {"name": tool.name, "description": tool.description, "input_schema": dict(tool.parameters)}
                for tool in question.tools
            ],
            temperature=question.temperature,
            max_tokens=question.max_output,
            stream=True,
        )

    def _written(self, message: Message) -> tuple[str, list[Object]]:
        if message.answers:
            result = given(tool_use_id=portable_id(message.answers), content=message.text)
            return "user", [{"type": "tool_result", "is_error": message.failed, **result}]
        blocks = list(message.reasoning.get(self.model_id, ()))
        if message.text.strip():
            blocks.append({"type": "text", "text": message.text})
        for call in message.tool_calls:
            blocks.append(
                {
                    "type": "tool_use",
                    "id": portable_id(call),
                    "name": call.name,
                    "input": call.arguments or {},
                }
            )
        return "assistant" if message.role == "model" else "user", blocks

    def read(self, event: Object) -> None:
        index = as_count(event.get("index"))
        match event.get("type"):
            case "message":
                for number, block in enumerate(as_objects(event.get("content"))):
                    self._open(number, block)
            case "content_block_start":
                self._open(index, as_object(event.get("content_block")))
            case "content_block_delta":
                delta = as_object(event.get("delta"))
                self._text.append(as_text(delta.get("text")))
                if call := self._calls.get(index):
                    call.arguments += as_text(delta.get("partial_json"))
                if thought := self._reasoning.get(index):
                    for key in delta.keys() & {"thinking", "signature"}:
                        thought[key] = as_text(thought.get(key)) + as_text(delta[key])

    def _open(self, index: int | None, block: Object) -> None:
        match block.get("type"):
            case "text":
                self._text.append(as_text(block.get("text")))
            case "tool_use":
                arguments = dump(block["input"]).decode() if block.get("input") else ""
                self._calls[index] = PartialCall(
                    as_text(block.get("id")), as_text(block.get("name")), arguments
                )
            case "thinking" | "redacted_thinking":
                self._reasoning[index] = block
