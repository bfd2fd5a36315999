"""The figures that every cell may have. Any other name is an arm's own metric."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple


class Metric(NamedTuple):
    label: str
    unit: Literal["share", "usd", "seconds", "number"] = "number"
    amount: bool = False
    """Something used up: never negative, compared by ratio, and better when lower."""
    main: bool = False
    """It gets a verdict of better or worse. The others are only found higher or lower."""


METRICS: Mapping[str, Metric] = {
    "pass_rate": Metric("pass rate", "share", main=True),
    "score": Metric("score", main=True),
    "checks_passed": Metric("checks passed", "share"),
    "cost": Metric("cost", "usd", amount=True, main=True),
    "tokens": Metric("tokens", amount=True, main=True),
    "seconds": Metric("time", "seconds", amount=True, main=True),
    "requests": Metric("requests", amount=True, main=True),
    "input_tokens": Metric("input tokens, uncached", amount=True),
    "output_tokens": Metric("output tokens", amount=True),
    "cache_read_tokens": Metric("tokens read from cache", amount=True),
    "cache_write_tokens": Metric("tokens written to cache", amount=True),
    "input_amplification": Metric("input amplification", amount=True),
    "tool_calls": Metric("tool calls", amount=True),
    "retries": Metric("retries", amount=True),
    "cut_replies": Metric("replies cut at an output limit", amount=True),
    "waited_seconds": Metric("time waited in the gateway", "seconds", amount=True),
    "model_seconds": Metric("time in model requests", "seconds", amount=True),
    "other_seconds": Metric("time outside model requests", "seconds", amount=True),
    "first_content_seconds": Metric("time to first content", "seconds", amount=True),
}


TYPICAL: Mapping[str, str] = {f"typical_{name}": name for name in ("score", "cost", "tokens", "seconds")}
"""Figures that a rare extreme cell does not move, each with the metric that it is taken from."""


CHECK = "checks."
"""With a check's name after it, the metric of whether that check passed."""


def metric_named(name: str) -> Metric:
    if name.startswith(CHECK):
        return Metric(f"pass rate in the check {name.removeprefix(CHECK)}", "share", main=True)
    if plain := METRICS.get(TYPICAL.get(name, "")):
        return plain._replace(label=f"typical {plain.label}")
    return METRICS.get(name) or Metric(name)
