"""A suite's model, made ready to call: its price, its limits and the formats that reach it."""

from __future__ import annotations

import json
import math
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
from pytest_agentbench.redaction import is_secret_name, secrets_in
from pytest_agentbench.store.records import ModelInfo, Tokens
from pytest_agentbench.suite.headers import header_problem, variables_in
from pytest_agentbench.suite.host_variables import host_variable
from pytest_agentbench.suite.models import Model, Price

UNKNOWN_CONTEXT_WINDOW = 1_048_576
LARGEST_OUTPUT = 128_000
"""The highest output limit that we set. A provider that refuses it tells its own."""
_OUR_HEADERS = ("host", "content-length", "content-type", "content-encoding", "transfer-encoding")
FIRST_OUTPUT = 16_384
"""The most that a request reserves for its output, until the run has seen long replies."""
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

    @cached_property
    def _headroom(self) -> Decimal:
        """An account may be served at a dearer tier or region, and only the reply tells."""
        if self.price is None or self.model.api in ("scripted", "openrouter"):
            return Decimal(1)
        rate = {"service_tier": "priority"} | ({"inference_geo": "us"} if "anthropic" in self.wires else {})
        priced = self.model.settings if self.model.price else ()  # A suite that sets a rate has priced it.
        return prices.dearest_factor(
            self.price, self._listed, {key: rate[key] for key in rate if key not in priced}
        )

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
    if route.price is None and model.id.startswith("arn:") and not offline:
        raise UserError(
            f"model '{name}' is an ARN that does not tell its price. Put the ARN under 'deployment', and the"
            " model behind it under 'id'."
        )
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


def key_variables_of(models: Iterable[Model]) -> list[str]:
    """Returns the names of the host's variables that may hold these models' credentials."""
    names = set[str]()
    for model in models:
        secret = {name: value for name, value in model.headers.items() if is_secret_name(name)}
        names |= {*provider_for(model).key_variables, *variables_in(secret)}
    return sorted(names)


def secrets_of(models: Iterable[Model]) -> list[str]:
    """Returns these models' real keys, with what their headers take from the host or spell out."""
    found: list[str] = []
    for model in models:
        found += map(host_variable, (*provider_for(model).key_variables, *variables_in(model.headers)))
        found += (each.value for each in secrets_in(model.headers))
    return list(dict.fromkeys(filter(None, found)))


def reservation_for(
    route: Route, input_tokens: int, output_tokens: int, tool_calls: int = 0, *, writes_for_12h: bool = False
) -> int:
    """Returns the most that such a request can cost, at whatever rate it is served."""
    if route.price is None:
        return 0
    amount = prices.worst_case(
        route.price, input_tokens, output_tokens, tool_calls, writes_for_12h=writes_for_12h
    )
    return math.ceil(amount * route._headroom)


def largest_reservation(route: Route, input_tokens: int) -> int | None:
    """Returns what a request of this size reserves if it sets no limit, the budget has room and replies are short."""
    if route.price is None:
        return None
    output_tokens = (
        route.forced_output or route.model.max_output or min(route.most_output or FIRST_OUTPUT, FIRST_OUTPUT)
    )
    if route.model.provider_tools:
        return reservation_for(route, route.context_window, output_tokens, PROVIDER_TOOL_CALLS)
    return reservation_for(route, input_tokens, output_tokens)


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
        name = model.id.rpartition("/")[2] if model.id.startswith("arn:") else model.id
        listing = prices.look_up(name, provider.host.listed_as, None, on_vertex=model.api == "vertex")
        if listing and (factor := provider.regional_factor) != 1:
            return replace(listing, price=prices.scaled(listing.price, factor), entry=None)
        return listing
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
