"""Tells from a provider's error whose fault it is, and what to do next."""

from __future__ import annotations

import math
import random
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from enum import Enum, auto

from pytest_agentbench.llm.json_values import Object, as_count, as_object, as_text

REASON_HEADER = "x-agentbench-reason"
"""On a refusal that decides the cell, it names the outcome's reason."""
ATTEMPTS = 3
FIRST_PAUSE = 0.5
LONGEST_PAUSE = 60.0


class Cause(Enum):
    RATE_LIMIT = auto()
    OUTAGE = auto()
    BAD_REQUEST = auto()
    CONTEXT = auto()
    DECLINED = auto()
    """The model would not answer. That is the cell's own business, and no fault."""
    BAD_KEY = auto()
    NO_CREDIT = auto()
    UNKNOWN_MODEL = auto()


REASONS: Mapping[Cause, str | None] = {
    Cause.RATE_LIMIT: "rate_limit",
    Cause.CONTEXT: "context_limit",
    Cause.DECLINED: None,
}
"""The cell's outcome, where it is not `provider`."""
FATAL: Mapping[Cause, str] = {
    Cause.BAD_KEY: "refused the key",
    Cause.NO_CREDIT: "has no credit left",
    Cause.UNKNOWN_MODEL: "does not know the model",
}
"""What no later request can get past."""

_BY_NAME = {
    name: cause
    for cause, names in {
        Cause.NO_CREDIT: "insufficient_quota billing_error billing_hard_limit_reached payment_required",
        Cause.BAD_KEY: "authentication authentication_error invalid_api_key unauthenticated",
        Cause.UNKNOWN_MODEL: "model_not_found",
        Cause.CONTEXT: "context_length_exceeded exceed_context_size_error request_too_large",
        Cause.DECLINED: "refusal content_policy_violation content_filter invalid_prompt max_tokens_exceeded",
        Cause.RATE_LIMIT: "rate_limit_exceeded rate_limit_error resource_exhausted",
        Cause.OUTAGE: "overloaded_error provider_overloaded provider_unavailable timeout",
    }.items()
    for name in names.split()
}
_BY_MESSAGE = {
    Cause.CONTEXT: r"prompt is too long|context (length|window|size|limit)|input token count.{0,40}exceeds",
    Cause.NO_CREDIT: r"credit balance is too low|insufficient credits",
    Cause.BAD_KEY: r"api key (not valid|expired)",
    Cause.UNKNOWN_MODEL: r"not a valid model|no endpoints found|invalid model|model.{0,200}does not exist",
    Cause.DECLINED: r"flagged|content (filtering|management) policy",
}
_BY_STATUS = {401: Cause.BAD_KEY, 402: Cause.NO_CREDIT, 403: Cause.BAD_KEY, 429: Cause.RATE_LIMIT}


@dataclass(frozen=True, slots=True)
class Failure:
    cause: Cause
    detail: str
    retry_after: float | None = None

    @property
    def retryable(self) -> bool:
        return self.cause in (Cause.RATE_LIMIT, Cause.OUTAGE)

    @property
    def reason(self) -> str | None:
        return REASONS.get(self.cause, "provider")


def classify(status: int, error: Object, headers: Mapping[str, str]) -> Failure:
    """Goes by the error's own name, then its code, then the HTTP status, which may be 200."""
    message = as_text(error.get("message"))
    code = as_count(error.get("code")) or 0
    effective = code if 400 <= code < 600 else status
    detail = f"HTTP {status}{' with an error inside' if status < 300 else ''}: {message or 'no message'}"
    return Failure(_cause(effective, error, message), detail, _retry_after(headers))


def pause_after(failure: Failure, retry: int) -> float | None:
    """Seconds to wait before the next attempt, or None if there is to be none."""
    if not failure.retryable or retry + 1 >= ATTEMPTS:
        return None
    wanted = FIRST_PAUSE * 4**retry if failure.retry_after is None else failure.retry_after
    # Jitter keeps workers that were refused together from coming back together.
    return wanted * random.uniform(1, 1.25) if wanted <= LONGEST_PAUSE else None


def _cause(status: int, error: Object, message: str) -> Cause:
    names = (as_object(error.get("metadata")).get("error_type"), *map(error.get, ("code", "type", "status")))
    for name in names:
        if cause := _BY_NAME.get(as_text(name).lower()):
            return cause
    if status < 429 and status != 422:  # A 422 quotes the request, whose words prove nothing.
        for cause, pattern in _BY_MESSAGE.items():
            if re.search(pattern, message[:2000], re.IGNORECASE):
                return cause
    if status == 404 and "model" in message.lower():
        return Cause.UNKNOWN_MODEL
    unexplained = status < 300 and error.get("type") != "invalid_request_error"
    retryable = unexplained or status >= 500 or status in (408, 409)
    return _BY_STATUS.get(status, Cause.OUTAGE if retryable else Cause.BAD_REQUEST)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    if (value := headers.get("retry-after")) is None:
        return None
    try:
        seconds = float(value)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(value).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
    return max(seconds, 0) if math.isfinite(seconds) else None
