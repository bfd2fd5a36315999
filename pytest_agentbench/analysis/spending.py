"""Totals over requests. What is known, what is held and what is unknown stay apart."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pytest_agentbench.analysis.usage import was_answered
from pytest_agentbench.store.records import NANO, Request


@dataclass(frozen=True)
class Spending:
    requests: int | None
    cost_usd: float | None
    """None if any part is unknown or held."""
    known_usd: float
    held_usd: float
    """Reserved for requests whose bill never came."""
    unknown: int
    """How many requests (in an external table, cells) have no known cost."""
    tokens: int | None
    """None if any request lacks its count."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    served: tuple[str, ...] = ()
    """The models that the provider says it used."""


def spending_of(requests: Sequence[Request]) -> Spending:
    answered = [request for request in requests if was_answered(request)]
    known = sum(request.cost or 0 for request in requests if request.state == "settled") / NANO
    unknown = sum(request.cost is None for request in answered)
    counts = [request.trace.tokens for request in answered]
    counted = all(each.input is not None and each.output is not None for each in counts)
    uncached, output = sum(each.input or 0 for each in counts), sum(each.output or 0 for each in counts)
    cached = sum((each.cache_read or 0) + (each.cache_write or 0) for each in counts)
    return Spending(
        requests=len(requests),
        cost_usd=None if unknown else known,
        known_usd=known,
        held_usd=sum(request.reserved for request in requests if request.state != "settled") / NANO,
        unknown=unknown,
        tokens=uncached + output + cached if counted else None,
        input_tokens=uncached if counted else None,
        output_tokens=output if counted else None,
        cached_tokens=cached if counted else None,
        served=tuple(sorted({request.trace.served for request in answered if request.trace.served})),
    )


def spending_by(
    requests: Sequence[Request], whole: Spending, key: Callable[[Request], str]
) -> dict[str, Spending]:
    parts = defaultdict(list)
    for request in requests:
        parts[key(request)].append(request)
    return {name: whole if len(parts) == 1 else spending_of(parts[name]) for name in sorted(parts)}
