"""What an API's folder provides."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from pytest_agentbench.llm.apis.request import Endpoint, RequestFormat
from pytest_agentbench.llm.apis.response import ResponseReader, ResponseWriter


@dataclass(frozen=True, slots=True)
class Vendor:
    """The maker of one or more APIs, whose SDK finds them all by the same variables."""

    name: str
    """As a model's `api` gives it."""
    url: str
    key_variables: tuple[str, ...]
    """The first is the one that an agent is given."""
    sdk_variables: Mapping[str, str]
    """What else points the SDK at the gateway, whose address is `{base_url}`."""
    base_path: str = ""
    """What the SDK expects at the end of its base URL."""
    key_header: str = "authorization"
    key_prefix: str = "Bearer "
    listed_as: str | None = None
    """Its name in the price table."""

    def variables(self, address: str, key: str) -> dict[str, str]:
        """What makes the SDK call this address with this key."""
        base_url = address + self.base_path
        pointers = {name: value.format(base_url=base_url) for name, value in self.sdk_variables.items()}
        return pointers | {self.key_variables[0]: key}


@dataclass(frozen=True, slots=True)
class Api:
    name: str
    vendor: Vendor
    request: RequestFormat
    reader: type[ResponseReader]
    writer: ResponseWriter


@dataclass(frozen=True, slots=True)
class Target:
    """Where a request is addressed."""

    api: Api
    endpoint: Endpoint
