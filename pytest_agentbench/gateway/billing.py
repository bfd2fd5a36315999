"""What one attempt cost, from what its reply told."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from pytest_agentbench.gateway import prices
from pytest_agentbench.gateway.routes import Route, table_entry
from pytest_agentbench.llm.apis.response import ResponseReader
from pytest_agentbench.suite.models import Price


def bill_of(route: Route, reader: ResponseReader, seconds: float, others: Iterable[Route]) -> int | None:
    """Returns None if a price is missing. `others` may have the price of an advisor."""
    if reader.charge is not None and route.model.api == "openrouter":
        return prices.nano(reader.charge)
    if route.price is None:
        return None
    # A suite that sets a rate has priced it.
    rate = {
        key: word
        for key, word in reader.rate.items()
        if not (route.model.price and key in route.model.settings)
    }
    now = datetime.now(UTC)
    # The price may have changed with the hour while the request ran.
    moments = (
        (now, now - timedelta(seconds=seconds))
        if (listed := table_entry(route)) and listed.varies
        else (now,)
    )
    in_effect = [_in_effect(route, route.price, rate, moment) for moment in moments]
    cost = max(
        prices.cost(price, reader.tokens, reader.provider_calls, factor) or 0 for price, factor in in_effect
    )
    for model_id, tokens in reader.other_models:
        price = _price_of(model_id or route.model.id, route, others)
        if price is None or (added := prices.cost(price, tokens, 0, in_effect[0][1])) is None:
            return None
        cost += added
    return cost


def _in_effect(
    route: Route, price: Price, rate: Mapping[str, str], moment: datetime
) -> tuple[Price, Decimal]:
    factor, listed = Decimal(1), table_entry(route)
    if listed and (rate or listed.varies):
        price = prices.listed_price(listed, moment, rate)
    for pair in rate.items():
        if not (listed and pair in listed.rates):
            factor *= prices.SURCHARGES.get(pair, 1)
    return price, factor


def _price_of(model_id: str, route: Route, others: Iterable[Route]) -> Price | None:
    if same := next((each for each in (route, *others) if each.model.id == model_id), None):
        return same.price
    listing = prices.look_up(
        model_id, listed.provider if (listed := table_entry(route)) else "anthropic", None
    )
    return listing.price if listing else None
