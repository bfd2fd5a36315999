"""What sets one `api` apart from another: its address, its key and its formats."""

from __future__ import annotations

import ipaddress
import os
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from pytest_agentbench.llm.apis import VENDORS
from pytest_agentbench.llm.apis.api import Vendor
from pytest_agentbench.suite.models import Model


@dataclass(frozen=True, slots=True)
class Provider:
    host: Vendor
    """Its address, and how it takes a key."""
    vendors: tuple[str, ...]
    """Whose formats it speaks, preferred first."""


PROVIDERS: Mapping[str, Provider] = {
    **{name: Provider(vendor, (name,)) for name, vendor in VENDORS.items()},
    "openrouter": Provider(
        Vendor("openrouter", "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",), {}), ("openai",)
    ),
    "scripted": Provider(Vendor("scripted", "http://scripted.invalid", (), {}), tuple(VENDORS)),
}


def base_url(model: Model) -> str:
    return (model.base_url or PROVIDERS[model.api].host.url).rstrip("/")


def is_official(model: Model) -> bool:
    """Whether requests go to the API's own host."""
    return urlsplit(base_url(model))[:2] == urlsplit(PROVIDERS[model.api].host.url)[:2]


def is_loopback(model: Model) -> bool:
    host = urlsplit(base_url(model)).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def key_variables(model: Model) -> tuple[str, ...]:
    """Where the key may be. A provider's usual key goes to no other host than the provider's."""
    if model.api_key_env:
        return (model.api_key_env,)
    return PROVIDERS[model.api].host.key_variables if is_official(model) else ()


def real_key(model: Model) -> str:
    """Empty when there is none. Callers keep it out of local variables, which tracebacks may show."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in key_variables(model))), "")


def key_headers(model: Model) -> dict[str, str]:
    provider = PROVIDERS[model.api].host
    return {provider.key_header: provider.key_prefix + real_key(model)} if real_key(model) else {}
