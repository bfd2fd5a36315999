"""The APIs that models speak. Each folder turns one API's requests and responses to and from a conversation."""

from __future__ import annotations

from pytest_agentbench.llm.apis import anthropic, gemini, openai_chat, openai_responses
from pytest_agentbench.llm.apis.api import Target

APIS = (openai_chat.API, openai_responses.API, anthropic.API, gemini.API)
VENDORS = {api.vendor.name: api.vendor for api in APIS}


def find_target(path: str) -> Target | None:
    """None for any path that is not a model call or a token count."""
    for api in APIS:
        if endpoint := api.request.endpoint(path):
            return Target(api, endpoint)
    return None
