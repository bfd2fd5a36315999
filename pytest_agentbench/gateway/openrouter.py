"""Asks OpenRouter who serves a model and at what price, and pins one of them."""

from __future__ import annotations

from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any
from urllib.parse import quote

from pytest_agentbench.errors import Unavailable, UserError, suggest
from pytest_agentbench.gateway.prices import Listing
from pytest_agentbench.gateway.providers import provider_for
from pytest_agentbench.llm.json_values import Object, as_count, as_object, as_objects, as_text, load
from pytest_agentbench.suite.models import Model, Price, Tier

_RATES = {
    "input": "prompt",
    "output": "completion",
    "cache_read": "input_cache_read",
    "cache_write": "input_cache_write",
    "cache_write_1h": "input_cache_write_1h",
    "reasoning": "internal_reasoning",
}
_SAMPLING = ("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")
"""What can be left out of a request without changing what it asks for."""


@dataclass(frozen=True, slots=True)
class ListedEndpoint:
    provider: str
    listing: Listing
    unsupported: tuple[str, ...]
    is_ordinary: bool
    """It takes tools, and is no slow tier."""


def discover(model: Model) -> ListedEndpoint:
    """The endpoint of the suite's `provider`, or else the cheapest ordinary one."""
    endpoints = [endpoint for entry in _fetch(model) if (endpoint := _endpoint(entry))]
    if not endpoints:
        raise UserError(
            f"OpenRouter lists no provider with a fixed price for '{model.id}'. Use another model."
        )
    wanted = (model.provider or "").casefold()
    chosen = [each for each in endpoints if wanted in ("", each.provider, each.provider.partition("/")[0])]
    if not chosen:
        hint = suggest(wanted, (each.provider for each in endpoints))
        raise UserError(f"OpenRouter has no provider '{model.provider}' for '{model.id}'. {hint}")
    return min(
        chosen, key=lambda each: (not each.is_ordinary, each.listing.price.input + each.listing.price.output)
    )


def pin(provider: str | None, price: Price | None) -> Object:
    """What each request must say so that it is served by this provider at this price, or not at all."""
    routing: Object = {"allow_fallbacks": False, "require_parameters": True}
    if provider:
        routing["order"] = [provider]
    if price:
        tiers = (price, *price.tiers)
        routing["max_price"] = {
            "prompt": float(max(tier.input for tier in tiers)),
            "completion": float(max(tier.output for tier in tiers)),
        }
    return {"provider": routing, "usage": {"include": True}}


def _fetch(model: Model) -> list[Object]:
    import httpx2

    # An empty or dotted segment would make the address name something else.
    if {"", ".", ".."} & set(model.id.split("/")):
        raise UserError(f"'{model.id}' is not an OpenRouter model id. Write it as AUTHOR/NAME.")
    url = f"{provider_for(model).base_url}/models/{quote(model.id, safe='/:')}/endpoints"
    try:
        # The list is public, so no key is sent.
        response = httpx2.get(url, timeout=20, trust_env=not provider_for(model).is_loopback)
    except httpx2.HTTPError as error:
        problem = type(error).__name__
    else:
        if response.status_code == 404:
            raise UserError(f"OpenRouter has no model '{model.id}'. Correct its id.")
        if response.is_success and (found := load(response.content)):
            return as_objects(as_object(found.get("data")).get("endpoints"))
        problem = f"HTTP {response.status_code}"
    raise Unavailable(f"OpenRouter did not tell the price of '{model.id}' ({problem}). Check the network.")


def _endpoint(entry: Object) -> ListedEndpoint | None:
    pricing = as_object(entry.get("pricing"))
    overrides = as_objects(pricing.get("overrides"))
    try:
        # Those for a time of day count as the price, where they are dearer. The bill is OpenRouter's own.
        timed = [pricing, *(pricing | each for each in overrides if not each.get("min_prompt_tokens"))]
        pricing = max(timed, key=lambda each: sum(_rates(each).values()))
        tiers = tuple(
            Tier(above=start, **_rates(pricing | override))
            for override in overrides
            if (start := as_count(override.get("min_prompt_tokens")))
        )
        search = Decimal(str(pricing.get("web_search") or 0))
        price = Price(**_rates(pricing), tiers=tiers, tool_call=search or None)
        if Decimal(str(pricing.get("request") or 0)):
            return None  # A fee for each request has no place in our prices.
    except (InvalidOperation, ValueError):
        return None  # Routers list a price of -1.
    provider = (as_text(entry.get("tag")) or as_text(entry.get("provider_name"))).casefold()
    supported = entry.get("supported_parameters")
    unsupported = [name for name in _SAMPLING if isinstance(supported, list) and name not in supported]
    listing = Listing(
        price,
        f"OpenRouter, provider {provider}",
        as_count(entry.get("context_length")),
        as_count(entry.get("max_completion_tokens")),
    )
    has_tools = not isinstance(supported, list) or "tools" in supported
    return ListedEndpoint(
        provider, listing, tuple(unsupported), has_tools and not provider.endswith(("/flex", "/batch"))
    )


def _rates(pricing: Object) -> dict[str, Any]:
    rates = {ours: Decimal(str(pricing[key])) * 10**6 for ours, key in _RATES.items() if key in pricing}
    # A zero for any other class means that it has no rate of its own.
    return {name: rate for name, rate in rates.items() if rate or name in ("input", "output")}
