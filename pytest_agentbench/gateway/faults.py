"""Tells from a provider's error whose fault it is, and what to do next."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from email.utils import parsedate_to_datetime
from enum import Enum, auto

from pytest_agentbench.llm.json_values import Object, as_count, as_object, as_text, dump

REASON_HEADER = "x-agentbench-reason"
"""On a refusal that decides the cell, it names the outcome's reason."""
WHOLE_HEADER = "x-agentbench-whole"
"""On a request, it asks for no keep-alives, and for a stream only once it has ended."""


class Cause(Enum):
    RATE_LIMIT = auto()
    OVERLOAD = auto()
    UNREACHABLE = auto()
    OUTAGE = auto()
    """Any other fault that may pass."""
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
        Cause.NO_CREDIT: "insufficient_quota billing_error billing_hard_limit_reached payment_required"
        " servicequotaexceededexception budget_exceeded",
        Cause.BAD_KEY: "authentication authentication_error invalid_api_key unauthenticated"
        " unrecognizedclientexception",
        Cause.UNKNOWN_MODEL: "model_not_found deploymentnotfound",
        Cause.CONTEXT: "context_length_exceeded exceed_context_size_error request_too_large",
        Cause.DECLINED: "refusal content_policy_violation content_filter invalid_prompt max_tokens_exceeded"
        " misalignment_policy_violation cyber_policy bio_policy",
        Cause.RATE_LIMIT: "rate_limit_exceeded rate_limit_error resource_exhausted throttlingexception",
        Cause.OVERLOAD: "overloaded_error provider_overloaded provider_unavailable serviceunavailableexception",
        Cause.OUTAGE: "timeout modelerrorexception modelstreamerrorexception",
    }.items()
    for name in names.split()
}
_BY_MESSAGE = {
    Cause.CONTEXT: r"(prompt|input) is too long|context (length|window|size|limit)|input token count.{0,40}exceeds",
    Cause.NO_CREDIT: r"credit balance is too low|insufficient credits",
    Cause.BAD_KEY: r"api key (not valid|expired)",
    Cause.UNKNOWN_MODEL: r"not a valid model|no endpoints found|invalid model"
    r"|model identifier is invalid|model.{0,200}does not exist",
    Cause.DECLINED: r"flagged|content (filtering|management) policy",
}
_BY_STATUS = {
    401: Cause.BAD_KEY,
    402: Cause.NO_CREDIT,
    403: Cause.BAD_KEY,
    429: Cause.RATE_LIMIT,
    503: Cause.OVERLOAD,
    529: Cause.OVERLOAD,
}
_SPENT = re.compile(
    r"specified (\w+ )?API usage limits|enforced_spend_limit_reached|quota_?id\W+[\w-]*PerDay"
    r"|too many (tokens|requests) per day|budget has been exceeded",
    re.I,
)
"""These come as a 400, a 429 or an event, somewhere in the error."""
_LONG_HINT = 60
_DURATION = re.compile(r"([\d.]+) ?(ms|m|s|h)")
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_STATED_DELAY = re.compile(
    r"(?:retryDelay\W+|(?:try again|retry) (?:in|after) )((?:\d[\d.]* ?(?:ms|m|s|h))+)", re.I
)


@dataclass(frozen=True, slots=True)
class Failure:
    cause: Cause
    detail: str
    retry_after: float | None = None
    status: int | None = None

    @property
    def is_shared(self) -> bool:
        """Whether other requests to the model would meet it too."""
        return self.cause in (Cause.RATE_LIMIT, Cause.OVERLOAD, Cause.UNREACHABLE)

    @property
    def retryable(self) -> bool:
        return self.is_shared or self.cause is Cause.OUTAGE

    @property
    def summary(self) -> str:
        """What a request that met it is waiting for."""
        kind = "its rate limit" if self.cause is Cause.RATE_LIMIT else "a retry"
        return f"{kind} ({' '.join(self.detail.split())[:120]})"

    @property
    def reason(self) -> str | None:
        return REASONS.get(self.cause, "provider")


def classify(status: int, error: Object, headers: Mapping[str, str]) -> Failure:
    """Goes by the error's own name, then its code, then the HTTP status, which may be 200."""
    message = as_text(error.get("message"))
    code = as_count(error.get("code")) or 0
    effective = code if 400 <= code < 600 else status
    detail = f"HTTP {status}{' with an error inside' if status < 300 else ''}: {message or 'no message'}"
    whole = dump(error).decode()[:20_000]
    name = headers.get("x-amzn-errortype", "").partition(":")[0]
    cause = (
        Cause.NO_CREDIT
        if effective in (200, 400, 429) and _SPENT.search(whole)
        else _cause(effective, error, message, name)
    )
    if location := status < 400 and headers.get("location"):
        detail += f" (it points to {location}; make base_url fit that)"
    if (hint := _retry_after(headers, whole)) and hint >= _LONG_HINT:
        detail += f" (it asks for a wait of {hint:,.0f} s)"
    failure = Failure(cause, detail, hint, effective)
    if failure.retryable and headers.get("x-should-retry") == "false":
        return replace(failure, retry_after=math.inf)
    return failure


def _cause(status: int, error: Object, message: str, named: str) -> Cause:
    names = (
        as_object(error.get("metadata")).get("error_type"),
        *map(error.get, ("code", "type", "status")),
        named,
    )
    if status == 429 and message.lower().startswith("request too large"):  # It passes a whole minute's limit.
        return Cause.BAD_REQUEST
    for name in names:
        if cause := _BY_NAME.get(as_text(name).lower()):
            return cause
    if status < 429 and status != 422:  # A 422 quotes the request, whose words prove nothing.
        for cause, pattern in _BY_MESSAGE.items():
            if re.search(pattern, message[:2000], re.IGNORECASE):
                return cause
    if status == 404 and "model" in message.lower():
        return Cause.UNKNOWN_MODEL
    unexplained = status < 300 and error.get("type") not in ("invalid_request_error", "validationException")
    retryable = unexplained or status >= 500 or status in (408, 409)
    return _BY_STATUS.get(status, Cause.OUTAGE if retryable else Cause.BAD_REQUEST)


def _retry_after(headers: Mapping[str, str], error: str) -> float | None:
    """From a header that says so, or else from the error, or else from when a used-up limit is renewed."""
    stated = _STATED_DELAY.search(error)
    renewals = [
        value
        for name, value in headers.items()
        if "ratelimit" in name and "reset" in name and headers.get(name.replace("reset", "remaining")) == "0"
    ]
    hints = (
        _seconds(f"{headers.get('retry-after-ms')}ms"),
        _seconds(headers.get("retry-after", "")),
        _seconds(stated[1]) if stated else None,
        max((_seconds(value) or 0 for value in renewals), default=None),
    )
    return next((max(hint, 0) for hint in hints if hint is not None and math.isfinite(hint)), None)


def _seconds(hint: str) -> float | None:
    """From a number, a duration such as `6m0s`, or a moment in any of three forms."""
    with suppress(ValueError):
        number = float(hint)
        return number if number < 10**9 else number / (1000 if number > 10**12 else 1) - time.time()
    for parse in (parsedate_to_datetime, datetime.fromisoformat):
        with suppress(ValueError, OverflowError):
            return parse(hint).timestamp() - time.time()
    with suppress(ValueError):
        if parts := _DURATION.findall(hint.lower()):
            return sum(float(amount) * _UNITS[unit] for amount, unit in parts)
    return None
