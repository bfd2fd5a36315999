"""Gemini's generateContent."""

from __future__ import annotations

from urllib.parse import quote

from pytest_agentbench.agents.conversation import Message
from pytest_agentbench.agents.dialects.base import Dialect, PartialCall, alternating, given, portable_id
from pytest_agentbench.gateway.shapes import Object, as_object, as_objects, as_text, dump
from pytest_agentbench.gateway.wires import gemini

_UNSIGNED = {"thoughtSignature": "skip_thought_signature_validator"}
"""Gemini wants its signature back with each call, and takes this for a call that another model made."""


class Gemini(Dialect):
    wire = gemini.Gemini()

    @property
    def path(self) -> str:
        return f"/v1beta/models/{quote(self.model_id.removeprefix('models/'))}:streamGenerateContent?alt=sse"

    def body(self) -> Object:
        question = self.question
        functions = [
            {
                "name": tool.name,
                "description": tool.description,
                "parametersJsonSchema": dict(tool.parameters),
            }
            for tool in question.tools
        ]
        return given(
            systemInstruction=question.system and {"parts": [{"text": question.system}]},
            contents=alternating(map(self._written, question.messages), "parts"),
            tools=functions and [{"functionDeclarations": functions}],
            generationConfig=given(temperature=question.temperature, maxOutputTokens=question.max_output),
        )

    def _written(self, message: Message) -> tuple[str, list[Object]]:
        if answered := message.answers:
            response = {"error" if message.failed else "output": message.text}
            result = {"id": portable_id(answered), "name": answered.name, "response": response}
            return "user", [{"functionResponse": result}]
        parts: list[Object] = [{"text": message.text}] if message.text else []
        signatures = message.reasoning.get(self.model_id) or [_UNSIGNED] * len(message.tool_calls)
        for call, signature in zip(message.tool_calls, signatures, strict=False):
            function = {"id": portable_id(call), "name": call.name, "args": call.arguments or {}}
            parts.append({"functionCall": function, **signature})
        return message.role, parts

    def read(self, event: Object) -> None:
        for candidate in as_objects(event.get("candidates"))[:1]:
            for part in as_objects(as_object(candidate.get("content")).get("parts")):
                if call := as_object(part.get("functionCall")):
                    number, arguments = len(self._calls), dump(call.get("args") or {}).decode()
                    self._calls[number] = PartialCall(
                        as_text(call.get("id")), as_text(call.get("name")), arguments
                    )
                    self._reasoning[number] = given(thoughtSignature=part.get("thoughtSignature"))
                elif not part.get("thought"):
                    self._text.append(as_text(part.get("text")))
