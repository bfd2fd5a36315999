"""Turns tokens into nano-dollars, and finds a model's rates in the `genai-prices` table."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from pytest_agentbench.store.records import NANO, Tokens
from pytest_agentbench.suite.models import Price, Rates, Tier

_PER = 1_000_000
_TABLE_KEYS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
}
SURCHARGES = {
    ("service_tier", "priority"): Decimal(2),
    ("service_tier", "fast"): Decimal(2),
    ("service_tier", "ultrafast"): Decimal(6),
    ("speed", "fast"): Decimal(6),
    ("inference_geo", "us"): Decimal("1.1"),
}
"""For a rate that the price does not list."""


@dataclass(frozen=True, slots=True)
class TableEntry:
    """A model's place in the price table."""

    provider: str
    model: str
    varies: bool
    """Whether its price depends on the time of day."""
    rates: frozenset[tuple[str, str]]
    """The other rates that it has a price for, such as `service_tier: priority`."""


@dataclass(frozen=True, slots=True)
class Listing:
    """A price, and what else its source tells."""

    price: Price
    source: str
    context_window: int | None = None
    most_output: int | None = None
    entry: TableEntry | None = None


def nano(dollars: Decimal) -> int:
    """Rounds up, so that the ledger never shows less than the bill."""
    return math.ceil(dollars * NANO)


def shown(amount: int) -> str:
    whole, _, fraction = f"{Decimal(amount) / NANO:,.9f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def cost(price: Price, tokens: Tokens, tool_calls: int = 0, factor: Decimal = Decimal(1)) -> int | None:
    """None unless both input and output were counted."""
    if tokens.input is None or tokens.output is None:
        return None
    read, written = tokens.cache_read or 0, tokens.cache_write or 0
    for_an_hour = min(tokens.cache_write_1h or 0, written)
    reasoning = min(tokens.reasoning or 0, tokens.output)
    rates = _reached(price, tokens.input + read + written)[-1]
    counts = (tokens.input, read, written - for_an_hour, for_an_hour, tokens.output - reasoning, reasoning)
    classes = zip(counts, (*_input_rates(rates), *_output_rates(rates)), strict=True)
    dollars = sum((count * rate for count, rate in classes), Decimal()) / _PER
    dollars += min(tokens.cache_write_12h or 0, written) * _either(rates.cache_write, rates.input) / _PER
    return nano(dollars * factor + tool_calls * (price.tool_call or 0))


def worst_case(
    price: Price, input_tokens: int, output_tokens: int, tool_calls: int = 0, *, writes_for_12h: bool = False
) -> int:
    """No request within these counts costs more, whatever classes and tier its tokens fall in."""
    dearest = max(
        input_tokens * max(_input_rates(rates)) * (1 + writes_for_12h)
        + output_tokens * max(_output_rates(rates))
        for rates in _reached(price, input_tokens)
    )
    return nano(dearest / _PER + tool_calls * (price.tool_call or 0))


def lowest_output_rate(price: Price) -> Decimal:
    """In nano-dollars a token."""
    return min(rate for rates in (price, *price.tiers) for rate in _output_rates(rates)) * NANO / _PER


def is_free(price: Price) -> bool:
    every_rate = (
        rate for rates in (price, *price.tiers) for rate in _input_rates(rates) + _output_rates(rates)
    )
    return not any(every_rate) and not price.tool_call


def scaled(price: Price, factor: Decimal) -> Price:
    def rates(of: Rates) -> dict[str, Any]:
        return {name: rate * factor for name in Rates.model_fields if (rate := getattr(of, name)) is not None}

    tiers = tuple(tier.model_copy(update=rates(tier)) for tier in price.tiers)
    return price.model_copy(update=rates(price) | {"tiers": tiers})


def dearest_factor(price: Price, entry: TableEntry | None, rate: Mapping[str, str]) -> Decimal:
    """Returns how many times its price a request can cost if it is served at this rate."""
    listed = {key: word for key, word in rate.items() if entry and (key, word) in entry.rates}
    factor = math.prod((SURCHARGES[pair] for pair in rate.items() if pair[0] not in listed), start=Decimal(1))
    if not (entry and listed):
        return factor
    dearer = listed_price(entry, datetime.now(UTC), listed)
    pairs = zip(*(_input_rates(each) + _output_rates(each) for each in (dearer, price)), strict=True)
    return factor * max(Decimal(1), *(high / low for high, low in pairs if low))


def look_up(
    model_id: str, provider: str | None, url: str | None, *, on_vertex: bool = False
) -> Listing | None:
    """Today's dearest rates at the provider with this name, or else at this address."""
    from importlib.metadata import version

    from genai_prices.data_snapshot import get_snapshot

    try:
        seller, model = get_snapshot().find_provider_model(
            model_id, None, provider, None if provider else url
        )
    except LookupError:
        return None
    now = datetime.now(UTC)
    offers = [model.get_prices(now + timedelta(minutes=minutes)) for minutes in range(0, 24 * 60, 30)]
    # The table has one entry for Google's two services, and notes where a change was not Vertex's.
    apart = on_vertex and "vertex" in (model.price_comments or "").lower() and isinstance(model.prices, list)
    if apart and isinstance(model.prices, list):
        offers = [each.prices for each in model.prices]
    distinct = {
        price for offer in {id(offer): offer for offer in offers}.values() if (price := _price(offer))
    }
    if not distinct:
        return None
    rates = frozenset(pair for variant in model.price_variants or () for pair in variant.when.items())
    entry = None if apart else TableEntry(seller.id, model_id, len(distinct) > 1, rates)
    dearest = max(distinct, key=lambda price: price.input + price.output)
    return Listing(dearest, f"genai-prices {version('genai-prices')}", model.context_window, entry=entry)


def listed_price(entry: TableEntry, moment: datetime, rate: Mapping[str, str]) -> Price:
    from genai_prices.data_snapshot import get_snapshot

    _, model = get_snapshot().find_provider_model(entry.model, None, entry.provider, None)
    price = _price(model.get_prices(moment, dict(rate)))
    assert price is not None
    return price


def _price(listed: Any) -> Price | None:
    found = {ours: rate for ours, key in _TABLE_KEYS.items() if (rate := getattr(listed, key)) is not None}
    if "input" not in found:
        return None
    found.setdefault("output", Decimal(0))  # An embedding model has none.

    def rates(above: int) -> dict[str, Any]:
        return {name: _rate_above(rate, above) for name, rate in found.items()}

    starts = sorted({tier.start for rate in found.values() for tier in getattr(rate, "tiers", ())} - {0})
    searches = listed.web_searches_kcount
    return Price(
        **rates(0),
        tiers=tuple(Tier(above=start, **rates(start)) for start in starts),
        tool_call=searches / 1000 if isinstance(searches, Decimal) else None,
    )


def _rate_above(rate: Any, tokens: int) -> Decimal:
    if isinstance(rate, Decimal):
        return rate
    return Decimal([rate.base, *(tier.price for tier in rate.tiers if tier.start <= tokens)][-1])


def _reached(price: Price, input_tokens: int) -> list[Rates]:
    tiers = (tier for tier in price.tiers if input_tokens > tier.above)
    return [price, *sorted(tiers, key=lambda tier: tier.above)]


def _input_rates(rates: Rates) -> tuple[Decimal, ...]:
    write = _either(rates.cache_write, rates.input)
    return rates.input, _either(rates.cache_read, rates.input), write, _either(rates.cache_write_1h, write)


def _output_rates(rates: Rates) -> tuple[Decimal, ...]:
    return rates.output, _either(rates.reasoning, rates.output)


def _either(rate: Decimal | None, default: Decimal) -> Decimal:
    return default if rate is None else rate
