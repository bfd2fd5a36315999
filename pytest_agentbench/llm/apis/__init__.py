"""The APIs that models speak. Each folder turns one API's requests and responses to and from a conversation."""

from __future__ import annotations

from dataclasses import replace

from pytest_agentbench.llm.apis import (
    anthropic,
    bedrock_converse,
    bedrock_invoke,
    gemini,
    openai_chat,
    openai_embeddings,
    openai_responses,
)
from pytest_agentbench.llm.apis.api import Api, Target
from pytest_agentbench.llm.json_values import Object

APIS = (
    openai_chat.API,
    openai_responses.API,
    anthropic.API,
    gemini.API,
    bedrock_converse.API,
    bedrock_invoke.API,
    openai_embeddings.API,
)
VENDORS = {api.vendor.name: api.vendor for api in APIS}


def find_target(path: str) -> Target | None:
    """None for any path that is not a model call or a token count."""
    for api in APIS:
        if endpoint := api.request.endpoint(path):
            return Target(api, endpoint)
    return None


def counting_request(api: Api, body: Object, model_id: str) -> tuple[Target, Object] | None:
    """A free request for the count of a request's input tokens, in this API or in another of its vendor's."""
    if counting := api.request.counting(body):
        return Target(api, counting[0]), counting[1]
    conversation = replace(api.request.read(body), model=model_id)
    for other in APIS:
        if other.vendor is api.vendor and (
            counting := other.request.counting(other.request.write(conversation))
        ):
            return Target(other, counting[0]), counting[1]
    return None
