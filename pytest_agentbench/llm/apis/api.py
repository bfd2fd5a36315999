"""What an API's folder provides."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from pytest_agentbench.llm.apis.request import Endpoint, RequestFormat
from pytest_agentbench.llm.apis.response import ResponseReader, ResponseWriter
from pytest_agentbench.llm.framing import Framing
from pytest_agentbench.llm.sse import SERVER_SENT_EVENTS


@dataclass(frozen=True, slots=True)
class Vendor:
    """The maker of one or more APIs, whose SDK finds them all by the same variables."""

    name: str
    """As a model's `api` gives it."""
    url: str
    key_variables: tuple[str, ...]
    sdk_variables: Mapping[str, str]
    """What points the SDK at the gateway: its address is `{base_url}`, and the cell's key is `{key}`."""
    base_path: str = ""
    """What the SDK expects at the end of its base URL."""
    key_header: str = "authorization"
    key_prefix: str = "Bearer "
    listed_as: str | None = None
    """Its name in the price table."""

    def variables(self, address: str, key: str) -> dict[str, str]:
        """What makes the SDK call this address with this key."""
        base_url = address + self.base_path
        return {name: value.format(base_url=base_url, key=key) for name, value in self.sdk_variables.items()}


@dataclass(frozen=True, slots=True)
class Api:
    name: str
    vendor: Vendor
    request: RequestFormat
    reader: type[ResponseReader]
    writer: ResponseWriter
    framing: Framing = SERVER_SENT_EVENTS


@dataclass(frozen=True, slots=True)
class Target:
    """Where a request is addressed."""

    api: Api
    endpoint: Endpoint
