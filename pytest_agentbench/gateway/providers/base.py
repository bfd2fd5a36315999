"""A vendor's own service, or a server that imitates it. The clouds override what they do otherwise."""

from __future__ import annotations

import importlib.util
import ipaddress
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar
from urllib.parse import urlsplit

from pytest_agentbench.llm.apis import VENDORS
from pytest_agentbench.llm.apis.api import Target, Vendor
from pytest_agentbench.llm.json_values import Object
from pytest_agentbench.suite.headers import with_variables
from pytest_agentbench.suite.host_variables import host_variable
from pytest_agentbench.suite.models import Model

if TYPE_CHECKING:
    import httpx2

WriteFile = Callable[[str, bytes], str]
"""Stores a file by name where the agent can read it, and gives its path there."""


class SignInError(Exception):
    """A cloud's library got no credential."""


@dataclass(slots=True)
class Outgoing:
    """A request on its way to the provider."""

    target: Target
    body: Object
    headers: dict[str, str]
    query: Mapping[str, str] = field(default_factory=dict)
    """The agent's."""


class Provider:
    """Serves one model."""

    host: Vendor
    keys: ClassVar[frozenset[str]] = frozenset()
    """Which of a model's `deployment`, `region` and `project` it reads."""

    def __init__(self, model: Model, host: Vendor | None = None) -> None:
        self.model = model
        self.host = host or self.host

    @property
    def vendors(self) -> tuple[str, ...]:
        """Whose formats an agent may speak to it, preferred first."""
        return (self.host.name,)

    def resolved(self) -> Model:
        """The model, with what the host's settings add to it."""
        return self.model

    @property
    def own_url(self) -> str:
        return self.host.url

    @cached_property
    def base_url(self) -> str:
        return (self.model.base_url or self.own_url).rstrip("/")

    @cached_property
    def is_official(self) -> bool:
        """Whether requests go to the provider's own host."""
        return urlsplit(self.base_url)[:2] == urlsplit(self.own_url)[:2]

    @property
    def is_loopback(self) -> bool:
        host = urlsplit(self.base_url).hostname or ""
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return host == "localhost"

    @property
    def runs_vendors_models(self) -> bool:
        """If so, it takes all that the vendor's API has. A server that imitates the API may not."""
        return self.is_official and self.host.name in VENDORS

    @property
    def key_variables(self) -> tuple[str, ...]:
        """Where the key may be. A vendor's usual key goes to no other host than the vendor's."""
        if self.model.api_key_env:
            return (self.model.api_key_env,)
        return self.host.key_variables if self.is_official else ()

    def key(self) -> str:
        """Empty when there is none. Callers keep it out of local variables, which tracebacks may show."""
        return next(filter(None, map(host_variable, self.key_variables)), "")

    def own_headers(self) -> dict[str, str]:
        return {name.lower(): value for name, value in with_variables(self.model.headers).items()}

    def missing_credential(self) -> str | None:
        """One line that says how to get one, or None if the model has one or needs none."""
        if self.key_variables and not self.key():
            return f"set {self.key_variables[0]} to a key for the {self.model.api} API"
        if not (self.key().isascii() and self.key().isprintable()):
            return f"set {self.key_variables[0]} again: it holds a line break or a character that no key has"
        return None

    def prepare(self) -> None:
        """Reads what it needs of the host's settings, before a Python arm is shown others. It may block."""

    def agent_variables(self, address: str, key: str, write: WriteFile) -> dict[str, str]:
        """What makes the SDKs in a cell call the gateway."""
        variables: dict[str, str] = {}
        for vendor in self.vendors:
            variables |= VENDORS[vendor].variables(address, key)
        if "bedrock" in self.vendors:
            variables |= dict.fromkeys(("AWS_REGION", "AWS_DEFAULT_REGION"), self.model.region or "")
        return variables

    def own_answer(self, path: str, key: str) -> Object | None:
        """For what this provider's SDK asks of the gateway itself."""
        return None

    def standard_path(self, path: str) -> tuple[str, Object]:
        """The API's own path for one that this provider's SDK calls, and the keys that the path stood for."""
        return path, {}

    def address(self, request: Outgoing) -> str:
        """The URL. It may change the request's body and headers to suit."""
        return request.target.api.request.url(self.base_url, request.target.endpoint, self.model.id)

    async def sign(self, request: httpx2.Request) -> str:
        """Adds the credential, and returns what of it must be kept from agents and evidence."""
        if self.key():
            request.headers[self.host.key_header] = self.host.key_prefix + self.key()
        return self.key()

    async def adapt(self, target: Target, response: httpx2.Response) -> httpx2.Response:
        """The response as the API's own host would have given it."""
        return response


class Cloud(Provider):
    """Without a key, the cloud's own library signs in."""

    library: ClassVar[str]
    _is_prepared = False

    @property
    def regional_factor(self) -> Decimal:
        """What the model costs in its region, as a multiple of the listed price."""
        return Decimal(1)

    def prepare(self) -> None:
        if not (self._is_prepared or self.key()):
            self._is_prepared = True
            with suppress(SignInError):  # The first request meets it again, and reports it.
                self.sign_in()

    @property
    def key_variables(self) -> tuple[str, ...]:
        """The cloud's SDK has no one host either, so its usual key goes to any."""
        return (self.model.api_key_env,) if self.model.api_key_env else self.host.key_variables

    def missing_credential(self) -> str | None:
        if self.key() or self.model.api_key_env:
            return super().missing_credential()
        fix = f"set {self.host.key_variables[-1]} to a key"
        parents = (self.library.partition(".")[0], self.library)
        if not all(map(importlib.util.find_spec, parents)):
            return f"{fix}, or install 'pytest-agentbench[{self.host.name}]' to sign in to {self.host.name}"
        try:
            self.sign_in()
        except SignInError as error:
            return f"{fix}, or sign in to {self.host.name} ({error})"
        return None

    def sign_in(self) -> object:
        """The current credential, which the library refreshes when it is due. It may block."""
        try:
            return self._credential()
        except (
            Exception
        ) as error:  # Each library has its own tree of errors, and lets its transport's through.
            raise SignInError(" ".join(str(error).split())[:300] or type(error).__name__) from None

    def _credential(self) -> object:
        raise NotImplementedError


def version_in_body(headers: dict[str, str]) -> Object:
    """Takes Anthropic's version out of the headers, since clouds want it in the body.

    Each cloud has a name of its own for the first version, which the caller supplies.
    """
    version = headers.pop("anthropic-version", "")
    return {"anthropic_version": version} if version > "2023-06-01" else {}
