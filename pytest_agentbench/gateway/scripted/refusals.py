"""How real providers turn requests down."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Mapping

from pytest_agentbench.llm.apis import openai_chat
from pytest_agentbench.llm.apis.api import Target
from pytest_agentbench.llm.apis.request import Output
from pytest_agentbench.llm.json_values import Object

_DAILY = {"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]}
REFUSALS: Mapping[str, tuple[int, str, Object]] = {
    "safety": (403, "This request was blocked.", {"code": "cyber_policy"}),
    "spend_cap": (400, "You have reached your specified API usage limits.", {}),
    "spend_limit": (
        429,
        "The spend limit is reached.",
        {"details": {"error_code": "enforced_spend_limit_reached"}},
    ),
    "daily_quota": (429, "The quota is used up.", {"details": [_DAILY]}),
}
"""By a step's `fault`: the status, the message, and further fields of the error."""


def refusal_of(
    target: Target, body: Object, headers: Mapping[str, str], most_output: int | None, strict: bool
) -> str | None:
    """The message of a 400, if the request earns one."""
    form = target.api.request
    if target.endpoint.output is not Output.REPLY:
        return None
    limit = form.output_limit(body)
    if limit and most_output and limit > most_output:
        return f"max_tokens is {limit}, and this model writes at most {most_output}."
    if not strict:
        return None
    if limit is None and form.needs_limit:
        return "max_tokens is required."
    if limit and limit < form.least_output(body):
        return f"The output limit must be at least {form.least_output(body)}."
    if target.api is openai_chat.API and body.get("tools") and body.get("reasoning_effort") != "none":
        return "This model takes function tools only at /v1/responses, or with a reasoning_effort of 'none'."
    return next((f"This version of the API has no '{key}'." for key in form.unsupported(body, headers)), None)


class RateLimit:
    def __init__(self, per_minute: int | None) -> None:
        self._admitted: deque[float] = deque(maxlen=per_minute or 0)

    def take(self) -> float:
        """Seconds until a request would be admitted, or 0 if this one is."""
        now, admitted = time.monotonic(), self._admitted
        if admitted and len(admitted) == admitted.maxlen and admitted[0] + 60 > now:
            return admitted[0] + 60 - now
        admitted.append(now)
        return 0
