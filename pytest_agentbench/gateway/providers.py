"""What sets one `api` apart from another: its address, its key and its formats."""

from __future__ import annotations

import ipaddress
import os
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from pytest_agentbench.suite.models import Api, Model


@dataclass(frozen=True, slots=True)
class Provider:
    url: str
    wires: tuple[str, ...]
    key_variables: tuple[str, ...] = ()
    key_header: str = "authorization"
    key_prefix: str = "Bearer "
    listed_as: str | None = None
    """Its name in the price table."""


PROVIDERS: Mapping[Api, Provider] = {
    "openai": Provider("https://api.openai.com/v1", ("openai",), ("OPENAI_API_KEY",), listed_as="openai"),
    "anthropic": Provider(
        "https://api.anthropic.com", ("anthropic",), ("ANTHROPIC_API_KEY",), "x-api-key", "", "anthropic"
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com",
        ("gemini",),
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "x-goog-api-key",
        "",
        "google",
    ),
    "openrouter": Provider("https://openrouter.ai/api/v1", ("openai",), ("OPENROUTER_API_KEY",)),
    "scripted": Provider("http://scripted.invalid", ("openai", "anthropic", "gemini")),
}


def base_url(model: Model) -> str:
    return (model.base_url or PROVIDERS[model.api].url).rstrip("/")


def is_official(model: Model) -> bool:
    """Whether requests go to the API's own host."""
    return urlsplit(base_url(model))[:2] == urlsplit(PROVIDERS[model.api].url)[:2]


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
    return PROVIDERS[model.api].key_variables if is_official(model) else ()


def real_key(model: Model) -> str:
    """Empty when there is none. Callers keep it out of local variables, which tracebacks may show."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in key_variables(model))), "")


def key_headers(model: Model) -> dict[str, str]:
    provider = PROVIDERS[model.api]
    return {provider.key_header: provider.key_prefix + real_key(model)} if real_key(model) else {}
