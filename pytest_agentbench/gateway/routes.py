"""A suite's model, made ready to call: its price, its limits and the formats that reach it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from pytest_agentbench.errors import Unavailable, UserError
from pytest_agentbench.gateway import openrouter, prices
from pytest_agentbench.gateway.prices import Listing, TableEntry
from pytest_agentbench.gateway.providers import provider_for
from pytest_agentbench.gateway.providers.base import Cloud, Provider
from pytest_agentbench.llm.apis import APIS, openai_responses
from pytest_agentbench.llm.apis.api import Api
from pytest_agentbench.llm.apis.request import OUTPUT_LIMITS
from pytest_agentbench.llm.json_values import as_count
from pytest_agentbench.store.records import ModelInfo, Tokens
from pytest_agentbench.suite.headers import header_problem
from pytest_agentbench.suite.models import Model, Price

UNKNOWN_CONTEXT_WINDOW = 1_048_576
LARGEST_OUTPUT = 128_000
"""The highest output limit that we set. A provider that refuses it tells its own."""
_OUR_HEADERS = ("host", "content-length", "content-type", "content-encoding", "transfer-encoding")
PROVIDER_TOOL_CALLS = 20
"""How many calls of the provider's own tools a reservation allows for."""


@dataclass(frozen=True)
class Route:
    """A suite's model, ready to call. It holds no secret, so it may be shown, stored and sent to workers."""

    name: str
    model: Model
    price: Price | None
    price_source: str | None = None
    context_window: int = UNKNOWN_CONTEXT_WINDOW
    pinned: Mapping[str, Any] = field(default_factory=dict)
    """Keys of a request that are ours alone: they replace whatever the agent or the settings say."""
    unsupported: tuple[str, ...] = ()
    """Keys of a request that are left out, since the endpoint does not take them."""
    notes: tuple[str, ...] = ()
    most_output: int | None = None
    """The most tokens that the model can write, where its provider tells."""
    _listed: TableEntry | None = None

    @cached_property
    def _provider(self) -> Provider:
        return provider_for(self.model)

    def __getstate__(self) -> dict[str, object]:
        """Without its provider, which may hold a token."""
        return {key: value for key, value in vars(self).items() if key != "_provider"}

    @property
    def synthetic(self) -> bool:
        """Whether a script stands in for the model."""
        return self.model.api == "scripted"

    @property
    def paid(self) -> bool:
        """Whether it needs a budget. An unknown price is not a free one."""
        return not self.synthetic and (self.price is None or not prices.is_free(self.price))

    @property
    def wires(self) -> tuple[str, ...]:
        """Whose formats a client may speak to it, such as `openai` or `anthropic`, preferred first."""
        return self._provider.vendors

    @property
    def forced_output(self) -> int | None:
        """The output limit in the model's `settings`, which overrules a request's own."""
        return next(filter(None, (as_count(self.model.settings.get(key)) for key in OUTPUT_LIMITS)), None)

    @property
    def info(self) -> ModelInfo:
        """What a run records of it."""
        stated = None if self.price is None else self.price.model_dump(exclude_defaults=True)
        rates = json.loads(json.dumps(stated, default=float))
        settings = {key: value for key, value in self.model.settings.items() if key not in self.unsupported}
        return ModelInfo(
            self.model.id, self.model.api, self.synthetic, rates, self.price_source, settings, self.notes
        )


def provider_of(route: Route) -> Provider:
    return route._provider


def table_entry(route: Route) -> TableEntry | None:
    return route._listed


def preferred_api(route: Route, *, responses: bool = False) -> Api:
    """The one that our own client speaks to it. `responses` says that the model has asked for that format."""
    usual = "responses" if responses or provider_of(route).runs_vendors_models else "chat"
    if route.wires[0] == "openai" and (route.model.format or usual) == "responses":
        return openai_responses.API
    return next(api for api in APIS if api.vendor.name == route.wires[0])


def resolve_route(name: str, model: Model, *, offline: bool = False) -> Route:
    """With `offline`, what cannot be fetched or found is unknown instead of an error."""
    model = model if model.id else model.model_copy(update={"id": name})
    _check_keys(name, model)
    try:
        model = provider_for(model).resolved()
    except Unavailable:
        if not offline:
            raise
    else:
        _check_address(name, model)
    if model.api == "openrouter":
        return _through_openrouter(name, model, offline)
    route = _route(name, model, _listing(model))
    if model.provider_tools and route.paid and route.price and route.price.tool_call is None:
        raise UserError(f"model '{name}' allows provider_tools at an unknown price. Add price.tool_call.")
    return route


def replayed_route(name: str, model: Model) -> Route:
    """It needs no key and no budget."""
    free = Price(input=Decimal(0), output=Decimal(0))
    return replace(resolve_route(name, model, offline=True), price=free, price_source="replay", _listed=None)


def missing_key(model: Model) -> str | None:
    """One line that says how to get a credential, or None if the model has one or needs none."""
    try:
        provider = provider_for(provider_for(model).resolved())
    except Unavailable as error:
        return str(error)
    return header_problem(model.headers, "model") or provider.missing_credential()


def secrets_of(models: Iterable[Model]) -> list[str]:
    """The real keys that this environment holds for these models."""
    providers = list(map(provider_for, models))
    variables = sorted({name for each in providers for name in (*each.key_variables, *each.header_variables)})
    return list(dict.fromkeys(filter(None, (os.environ.get(name, "").strip() for name in variables))))


def largest_reservation(route: Route, input_tokens: int) -> int | None:
    """What a request of this size reserves when it sets no output limit, and the budget has room."""
    if route.price is None:
        return None
    output_tokens = route.forced_output or route.model.max_output or route.most_output or LARGEST_OUTPUT
    if route.model.provider_tools:
        return prices.worst_case(route.price, route.context_window, output_tokens, PROVIDER_TOOL_CALLS)
    return prices.worst_case(route.price, input_tokens, output_tokens)


def cost_of(route: Route, tokens: Tokens) -> int | None:
    return None if route.price is None else prices.cost(route.price, tokens)


def _check_keys(name: str, model: Model) -> None:
    if model.script is not None and model.api != "scripted":
        raise UserError(f"model '{name}' has a script, which only 'api: scripted' reads. Remove one of them.")
    provider = provider_for(model)
    for key in sorted({"deployment", "region", "project"} - provider.keys):
        if getattr(model, key):
            raise UserError(f"model '{name}' has '{key}', which 'api: {model.api}' does not read. Remove it.")
    if model.format and "openai" not in provider.vendors:
        raise UserError(f"model '{name}' has 'format', which is for OpenAI's two formats. Remove it.")
    if model.region and not re.fullmatch(r"[a-z0-9-]+", model.region):
        raise UserError(f"model '{name}' has the region '{model.region}'. Write it like us-east-1 or global.")
    for header in model.headers:
        if not re.fullmatch(r"[\w-]+", header, re.ASCII) or header.lower() in _OUR_HEADERS:
            raise UserError(f"model '{name}' cannot set the header '{header}'. Remove or correct it.")


def _check_address(name: str, model: Model) -> None:
    try:
        url = urlsplit(provider_for(model).base_url)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable or url.query or url.fragment or url.username:
        azure = "https://NAME.openai.azure.com, beside the model's 'deployment'"
        raise UserError(
            f"model '{name}' has a base_url that we cannot use. Write it like"
            f" {azure if model.api == 'azure' else 'http://127.0.0.1:8000/v1'},"
            " with no query or password; a key goes in the variable that api_key_env names."
        )


def _listing(model: Model) -> Listing | None:
    if model.price is not None:
        return None
    if model.api == "scripted":
        return Listing(Price(input=Decimal(1), output=Decimal(4)), "synthetic")
    provider = provider_for(model)
    if isinstance(provider, Cloud):
        return prices.look_up(model.id, provider.host.listed_as, None, on_vertex=model.api == "vertex")
    if provider.is_loopback:
        return None
    return prices.look_up(
        model.id, provider.host.listed_as if provider.is_official else None, provider.base_url
    )


def _route(name: str, model: Model, listing: Listing | None, **more: Any) -> Route:
    window = model.context_window or (listing and listing.context_window) or UNKNOWN_CONTEXT_WINDOW
    more["most_output"] = listing and listing.most_output
    if model.price is not None:
        return Route(name, model, model.price, "suite", window, **more)
    if listing is None:
        return Route(name, model, None, None, window, **more)
    return Route(name, model, listing.price, listing.source, window, _listed=listing.entry, **more)


def _through_openrouter(name: str, model: Model, offline: bool) -> Route:
    try:
        endpoint = openrouter.discover(model)
    except Unavailable as error:
        if not offline:
            raise
        return _route(
            name, model, None, pinned=openrouter.pin(model.provider, model.price), notes=(str(error),)
        )
    notes = [f"Pinned to OpenRouter's provider {endpoint.provider}."]
    if endpoint.unsupported:
        notes.append(
            f"Left out of requests, as that endpoint does not take them: {', '.join(endpoint.unsupported)}."
        )
    pinned = openrouter.pin(endpoint.provider, model.price or endpoint.listing.price)
    return _route(
        name, model, endpoint.listing, pinned=pinned, unsupported=endpoint.unsupported, notes=tuple(notes)
    )
