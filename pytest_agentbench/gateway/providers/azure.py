"""Azure OpenAI."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import quote, urlencode

from pytest_agentbench.errors import Unavailable
from pytest_agentbench.gateway.providers.base import Cloud, Outgoing, WriteFile
from pytest_agentbench.llm.apis.api import Vendor
from pytest_agentbench.llm.json_values import Object
from pytest_agentbench.suite.host_variables import host_variable
from pytest_agentbench.suite.models import Model

if TYPE_CHECKING:
    import httpx2

_SCOPE = "https://ai.azure.com/.default"
_PATH = re.compile(r"/openai(?:/v1|/deployments/([^/]+))?/(.+)")
_API_VERSION = "2025-04-01-preview"
"""`AzureOpenAI` does not start without one. This one has the responses format."""


class Azure(Cloud):
    host = Vendor("azure", "", ("AZURE_OPENAI_AD_TOKEN", "AZURE_OPENAI_API_KEY"), {}, listed_as="azure")
    keys = frozenset({"deployment"})
    library = "azure.identity"
    runs_vendors_models = True

    @property
    def vendors(self) -> tuple[str, ...]:
        return ("openai",)

    def resolved(self) -> Model:
        if not (endpoint := self.model.base_url or os.environ.get("AZURE_OPENAI_ENDPOINT")):
            raise Unavailable(
                "set AZURE_OPENAI_ENDPOINT, or the model's base_url, to https://NAME.openai.azure.com"
            )
        return self.model.model_copy(update={"base_url": re.sub(r"(/openai(/v1)?)?/*$", "", endpoint)})

    def agent_variables(self, address: str, key: str, write: WriteFile) -> dict[str, str]:
        own = {
            "AZURE_OPENAI_ENDPOINT": address,
            "AZURE_OPENAI_API_KEY": key,
            "OPENAI_API_VERSION": _API_VERSION,
        }
        return super().agent_variables(address, key, write) | own

    def standard_path(self, path: str) -> tuple[str, Object]:
        if not (found := _PATH.fullmatch(path)):
            return path, {}
        return f"/v1/{found[2]}", {"model": found[1]} if found[1] else {}

    def address(self, request: Outgoing) -> str:
        deployment, action = self.model.deployment or self.model.id, request.target.endpoint.action
        request.body = request.body | {"model": deployment}
        if not (version := request.query.get("api-version", ""))[:1].isdigit():
            return f"{self.base_url}/openai/v1/{action}"
        place = "" if action.startswith("responses") else f"/deployments/{quote(deployment, safe='')}"
        return f"{self.base_url}/openai{place}/{action}?{urlencode({'api-version': version})}"

    async def sign(self, request: httpx2.Request) -> str:
        holder = next((name for name in self.key_variables if host_variable(name)), None)
        if holder and not holder.endswith("_TOKEN"):
            request.headers["api-key"] = self.key()
            return self.key()
        request.headers["authorization"] = f"Bearer {self.key() or await asyncio.to_thread(self.sign_in)}"
        return request.headers["authorization"].removeprefix("Bearer ")

    def _credential(self) -> str:
        return self._token()

    @cached_property
    def _token(self) -> Callable[[], str]:
        from azure.identity import DefaultAzureCredential, get_bearer_token_provider

        return get_bearer_token_provider(DefaultAzureCredential(), _SCOPE)
