"""Applies a model's settings to a request, and makes sure that its cost has a bound."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass

from pytest_agentbench.gateway.providers import is_official
from pytest_agentbench.gateway.routes import PROVIDER_TOOL_CALLS, Route
from pytest_agentbench.llm.apis.api import Api
from pytest_agentbench.llm.apis.request import Attachment, Refusal
from pytest_agentbench.llm.json_values import Object, dump, merged
from pytest_agentbench.text import encodable

TEMPLATE_TOKENS = 256
"""Allows for what a provider's chat template adds to any request."""
TOOL_PREAMBLE_TOKENS = 4096
"""Allows for the instructions that a provider adds to a request with tools."""
IMAGE_TOKENS = 50_000


@dataclass(frozen=True, slots=True)
class BoundedRequest:
    """A request as it goes to the provider, and the most that it can use."""

    body: Object
    content: bytes
    input_tokens: int
    output_tokens: int
    provider_calls: int
    system_hash: str | None


def bound(api: Api, asked: Object, route: Route) -> BoundedRequest:
    form, model = api.request, route.model
    body = merged(form.addressed(asked, model.id), form.placed(model.settings))
    _refuse_other_rates(api, body, route)
    uses_provider_tools = _check_provider_tools(api, body, route)
    attachments = list(form.attachments(body))
    if Attachment.AUDIO in attachments and route.paid:
        raise Refusal("audio has rates of its own, which the ledger does not know. Send text or images.")
    body = {key: value for key, value in body.items() if key not in route.unsupported} | dict(route.pinned)
    form.ask_for_usage(body)
    thinking = form.thinking_budget(body)
    limit = route.forced_output or form.output_limit(body) or model.max_output + thinking
    form.set_output_limit(body, limit, at_vendor=model.api == api.vendor.name and is_official(model))
    content = dump(body)
    # No tokenizer makes more tokens than there are bytes.
    input_tokens = len(content) + TEMPLATE_TOKENS + (TOOL_PREAMBLE_TOKENS if body.get("tools") else 0)
    if uses_provider_tools or Attachment.UNSEEN in attachments:
        input_tokens = max(input_tokens, route.context_window)
    elif attachments:
        with_images = input_tokens + IMAGE_TOKENS * len(attachments)
        input_tokens = max(input_tokens, min(with_images, route.context_window))
    system = form.system(body)
    return BoundedRequest(
        body,
        content,
        input_tokens,
        (limit + thinking) * form.copies(body),
        PROVIDER_TOOL_CALLS if uses_provider_tools else 0,
        hashlib.sha256(encodable(system).encode()).hexdigest()[:16] if system else None,
    )


def _refuse_other_rates(api: Api, body: Object, route: Route) -> None:
    for key in api.request.other_rates(body):
        if route.paid and not (key in route.model.settings and route.model.price is not None):
            raise Refusal(
                f"'{key}' changes what a request costs. Leave it out, or put it in the settings of"
                f" model '{route.name}' and give that model its price."
            )


def _check_provider_tools(api: Api, body: Object, route: Route) -> bool:
    tools = list(api.request.provider_tools(body))
    allowed = {_tool_family(name) for name in route.model.provider_tools}
    for tool in tools:
        if _tool_family(tool) not in allowed:
            raise Refusal(
                f"the provider would run the tool '{tool}' itself, outside the jail. Turn it off, or"
                f" list it under provider_tools of model '{route.name}'."
            )
    return bool(tools)


def _tool_family(name: str) -> str:
    """One name for `web_search`, `webSearch`, `web_search_preview` and `web_search_20250305`."""
    return re.sub(r"_preview|[_\d]", "", name.lower())
