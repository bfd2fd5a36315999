"""OpenAI's chat completions."""

from __future__ import annotations

from pytest_agentbench.agents.conversation import Message
from pytest_agentbench.agents.dialects.base import Dialect, PartialCall, given, portable_id
from pytest_agentbench.gateway.shapes import Object, as_count, as_object, as_objects, as_text, dump, text_of
from pytest_agentbench.gateway.wires.chat import Chat


class OpenAI(Dialect):
    wire = Chat()

    @property
    def path(self) -> str:
        return "/v1/chat/completions"

    def body(self) -> Object:
        question = self.question
        system = [{"role": "system", "content": question.system}] if question.system else []
        functions = [
            {"name": tool.name, "description": tool.description, "parameters": dict(tool.parameters)}
            for tool in question.tools
        ]
        return given(
            model=self.model_id,
            messages=[*system, *map(self._written, question.messages)],
            tools=[{"type": "function", "function": function} for function in functions],
            temperature=question.temperature,
            max_tokens=question.max_output,
            stream=True,
            stream_options={"include_usage": True},
        )

    def _written(self, message: Message) -> Object:
        if message.answers:
            return {"role": "tool", "tool_call_id": portable_id(message.answers), "content": message.text}
        calls = [
            {
                "id": portable_id(call),
                "type": "function",
                "function": {"name": call.name, "arguments": dump(call.arguments or {}).decode()},
            }
            for call in message.tool_calls
        ]
        return {
            "role": "assistant" if message.role == "model" else "user",
            "content": message.text or (None if calls else ""),
            **given(tool_calls=calls, reasoning_details=message.reasoning.get(self.model_id)),
        }

    def read(self, event: Object) -> None:
        for choice in as_objects(event.get("choices"))[:1]:
            delta = as_object(choice.get("delta") or choice.get("message"))
            self._text.append(text_of(delta.get("content")) or as_text(delta.get("refusal")))
            for piece in as_objects(delta.get("tool_calls")):
                index, function = as_count(piece.get("index")), as_object(piece.get("function"))
                call = self._calls.setdefault(len(self._calls) if index is None else index, PartialCall())
                call.id = call.id or as_text(piece.get("id"))
                call.name = call.name or as_text(function.get("name"))
                call.arguments += as_text(function.get("arguments"))
            for piece in as_objects(delta.get("reasoning_details")):
                self._read_reasoning(piece)

    def _read_reasoning(self, piece: Object) -> None:
        """OpenRouter streams these in pieces, and wants them back whole."""
        place = (as_text(piece.get("type")), as_count(piece.get("index")), as_text(piece.get("id")))
        whole = self._reasoning.setdefault(place, {})
        for key, value in given(**piece).items():
            whole[key] = whole.get(key, "") + as_text(value) if key in ("text", "summary") else value
