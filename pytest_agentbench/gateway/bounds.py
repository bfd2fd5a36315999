"""Applies a model's settings to a request, and makes sure that its cost has a bound."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from pytest_agentbench.gateway.routes import PROVIDER_TOOL_CALLS, Route, provider_of
from pytest_agentbench.llm.apis.api import Api, Target
from pytest_agentbench.llm.apis.request import Attachment, Output, Refusal, RequestFormat
from pytest_agentbench.llm.json_values import Object, as_object, dump, merged
from pytest_agentbench.text import encodable

TEMPLATE_TOKENS = 256
"""Allows for what a provider's chat template adds to any request."""
TOOL_PREAMBLE_TOKENS = 4096
"""Allows for the instructions that a provider adds to a request with tools."""
IMAGE_TOKENS = 50_000


_COUNT_MARGIN = 1.05
"""Providers call their counts estimates."""
_WORTH_COUNTING = 8192
_COUNTED_KEYS = (
    "messages",
    "input",
    "contents",
    "system",
    "instructions",
    "systemInstruction",
    "tools",
    "toolConfig",
)


@dataclass(slots=True)
class BoundedRequest:
    """A request as it goes to the provider but for its output limit, and the most that it can use."""

    form: RequestFormat
    body: Object
    output: Output
    input_tokens: int
    output_limit: int | None
    """The request's own, or the suite's."""
    provider_calls: int
    system_hash: str | None
    is_countable: bool
    at_vendor: bool
    writes_for_12h: bool
    """Whether its input may be written to OpenAI's cache for twelve hours, which an account can have by default."""
    sent: Object
    """As it last went."""
    highest_output: int | None = None
    """Set once the provider has refused a higher limit of ours."""
    is_models_maximum: bool = True
    """Whether that holds for other requests too."""

    @property
    def needs_limit(self) -> bool:
        return self.form.needs_limit

    @property
    def least_output(self) -> int:
        return self.form.least_output(self.body)

    def output_tokens(self, limit: int) -> int:
        """The most that can come back under this limit."""
        if self.output is Output.NONE:
            return 0
        return (limit + self.form.thinking_budget(self.body)) * self.form.copies(self.body)

    def with_limit(self, limit: int | None) -> Object:
        self.sent = dict(self.body)
        if limit is not None:
            self.form.set_output_limit(self.sent, limit, self.at_vendor)
        return self.sent

    def tighten(self, counted: int) -> None:
        """Takes the provider's count, which may lack what is not a message or a tool."""
        rest = dump({key: value for key, value in self.body.items() if key not in _COUNTED_KEYS})
        self.input_tokens = min(
            self.input_tokens, math.ceil(counted * _COUNT_MARGIN) + len(rest) + TEMPLATE_TOKENS
        )


def bound(target: Target, asked: Object, headers: Mapping[str, str], route: Route) -> BoundedRequest:
    api, model, output = target.api, route.model, target.endpoint.output
    form = api.request
    settings = form.placed(model.settings) if output is Output.REPLY else {}
    body = merged(form.addressed(asked, model.id), settings)
    for key in form.unsupported(settings, headers):
        raise Refusal(
            f"the agent's version of the API has no '{key}'. Remove it from the settings of model '{route.name}'.",
            reason="setup",
        )
    _refuse_other_rates(api, body, route)
    uses_provider_tools = _check_provider_tools(api, body, route)
    attachments = list(form.attachments(body))
    if Attachment.AUDIO in attachments and route.paid:
        raise Refusal(
            "audio has rates of its own, which the ledger does not know. Send text or images.", reason="setup"
        )
    body = {key: value for key, value in body.items() if key not in route.unsupported} | dict(route.pinned)
    form.ask_for_usage(body)
    form.copies(body)
    limit = route.forced_output or form.output_limit(body)
    if limit is None and model.max_output:
        limit = model.max_output + form.thinking_budget(body)
    # No tokenizer makes more tokens than there are bytes.
    size = len(dump(body))
    has_tools = body.get("tools") or body.get("toolConfig")
    input_tokens = size + TEMPLATE_TOKENS + (TOOL_PREAMBLE_TOKENS if has_tools else 0)
    if uses_provider_tools or Attachment.UNSEEN in attachments:
        input_tokens = max(input_tokens, route.context_window)
    elif attachments:
        with_images = input_tokens + IMAGE_TOKENS * len(attachments)
        input_tokens = max(input_tokens, min(with_images, route.context_window))
    system = form.system(body)
    return BoundedRequest(
        form,
        body,
        output,
        input_tokens,
        limit,
        PROVIDER_TOOL_CALLS if uses_provider_tools else 0,
        hashlib.sha256(encodable(system).encode()).hexdigest()[:16] if system else None,
        is_countable=output is Output.REPLY
        and size > _WORTH_COUNTING
        and not (uses_provider_tools or attachments),
        at_vendor=provider_of(route).runs_vendors_models,
        writes_for_12h=api.vendor.name == "openai"
        and (
            as_object(body.get("prompt_cache_options")).get("ttl") == "12h"
            or bool(route.price and route.price.cache_write)
        ),
        sent=body,
    )


def _refuse_other_rates(api: Api, body: Object, route: Route) -> None:
    for key in api.request.other_rates(body):
        if route.paid and not (key in route.model.settings and route.model.price is not None):
            raise Refusal(
                f"'{key}' changes what a request costs. Leave it out, or put it in the settings of"
                f" model '{route.name}' and give that model its price.",
                reason="setup",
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
