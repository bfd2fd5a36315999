"""OpenAI's embeddings. They are metered, and are no part of a conversation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from pytest_agentbench.llm.apis.api import Api
from pytest_agentbench.llm.apis.openai_chat import OPENAI
from pytest_agentbench.llm.apis.openai_chat.request import ChatRequest
from pytest_agentbench.llm.apis.openai_chat.response import ChatWriter, stated_charge
from pytest_agentbench.llm.apis.request import Endpoint, Output
from pytest_agentbench.llm.apis.response import Completion, ResponseReader
from pytest_agentbench.llm.json_values import Object, as_count, as_object, as_text
from pytest_agentbench.llm.tokens import Tokens


class EmbeddingsRequest(ChatRequest):
    history = "input"
    endpoints: ClassVar[Mapping[str, Endpoint]] = {"embeddings": Endpoint("embeddings", Output.NONE)}


class EmbeddingsReader(ResponseReader):
    def _read_whole(self, reply: Object) -> None:
        usage = as_object(reply.get("usage"))
        self.served, self.charge = as_text(reply.get("model")) or None, stated_charge(usage)
        if count := as_count(usage.get("prompt_tokens") or usage.get("total_tokens")):
            self.tokens = Tokens(input=count, output=0)
        self.finished = self.has_content = "data" in reply

    def _read_event(self, event: Object) -> None:
        self._read_whole(event)


class EmbeddingsWriter(ChatWriter):
    def whole(self, completion: Completion) -> Object:
        count = completion.tokens and completion.tokens.input
        return {
            "object": "list",
            "model": completion.model,
            "data": [{"object": "embedding", "index": 0, "embedding": [1.0, 0.0]}],
            "usage": {"prompt_tokens": count, "total_tokens": count},
        }

    def billable(self, tokens: Tokens) -> Tokens:
        return Tokens(input=tokens.input, output=0)


API = Api("openai-embeddings", OPENAI, EmbeddingsRequest(), EmbeddingsReader, EmbeddingsWriter())
