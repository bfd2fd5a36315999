"""Google Cloud's Vertex AI, for Gemini and Claude."""

from __future__ import annotations

import asyncio
import os
import re
import zlib
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from pytest_agentbench.gateway.providers.base import Cloud, Outgoing, SignInError, WriteFile, version_in_body
from pytest_agentbench.llm.apis.api import Vendor
from pytest_agentbench.llm.apis.request import Output
from pytest_agentbench.llm.json_values import Object, dump
from pytest_agentbench.suite.models import Model

if TYPE_CHECKING:
    import httpx2

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_PATH = re.compile(
    r"(?:/v1\w*)*(?:/projects/[^/]+/locations/[^/]+)?/publishers/(google|anthropic)/models/(.+):(\w+)"
)
_HOSTS = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
_TOKEN_PATH = "/google-token"
_PLACEHOLDER = "agentbench"
_ONE_PRICE_EVERYWHERE = re.compile(
    r"gemini-([12]\.|3-|3\.1-pro|embedding)|claude-(3|(opus|sonnet)-4(-1)?(@|-\d{8}|$))"
)


class Vertex(Cloud):
    host = Vendor(
        "vertex", "", ("GOOGLE_API_KEY",), {}, key_header="x-goog-api-key", key_prefix="", listed_as="google"
    )
    keys = frozenset({"region", "project"})
    library = "google.auth"

    @property
    def vendors(self) -> tuple[str, ...]:
        return ("anthropic" if "claude" in self.model.id else "gemini",)

    @property
    def own_url(self) -> str:
        region = self.model.region or "global"
        return f"https://{_HOSTS.get(region, f'{region}-aiplatform')}.googleapis.com"

    @property
    def key_variables(self) -> tuple[str, ...]:
        """As in the SDK, a project wins over the usual key."""
        return () if self.model.project and not self.model.api_key_env else super().key_variables

    @property
    def regional_factor(self) -> Decimal:
        is_dearer = self.model.region not in (None, "global") and not _ONE_PRICE_EVERYWHERE.search(
            self.model.id
        )
        return Decimal("1.1") if is_dearer else Decimal(1)

    def resolved(self) -> Model:
        def first(own: str | None, *names: str) -> str | None:
            return own or next(filter(None, map(os.environ.get, names)), None)

        found = {
            "project": first(self.model.project, "GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"),
            "region": first(self.model.region, "GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION") or "global",
            "base_url": first(self.model.base_url, "GOOGLE_VERTEX_BASE_URL"),
        }
        return self.model.model_copy(update=found)

    def agent_variables(self, address: str, key: str, write: WriteFile) -> dict[str, str]:
        variables = super().agent_variables(address, key, write)
        # The one kind of sign-in that needs no private key, and asks for its token where it is told to.
        login = {
            "type": "external_account",
            "audience": _PLACEHOLDER,
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": f"{address}{_TOKEN_PATH}?key={key}",
            "credential_source": {"file": write("google-subject.txt", _PLACEHOLDER.encode())},
        }
        project, region = self.model.project or _PLACEHOLDER, self.model.region or "global"
        return variables | {
            "GOOGLE_APPLICATION_CREDENTIALS": write(
                f"google-login-{zlib.crc32(dump(login)):x}.json", dump(login)
            ),
            "GOOGLE_VERTEX_BASE_URL": address,
            "ANTHROPIC_VERTEX_BASE_URL": f"{address}/v1",
            **dict.fromkeys(("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"), project),
            **dict.fromkeys(("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"), region),
        }

    def own_answer(self, path: str, key: str) -> Object | None:
        return (
            {"access_token": key, "token_type": "Bearer", "expires_in": 86400}
            if path == _TOKEN_PATH
            else None
        )

    def standard_path(self, path: str) -> tuple[str, Object]:
        if not (found := _PATH.fullmatch(path)):
            return path, {}
        publisher, model, action = found.groups()
        if publisher == "google":
            return f"/v1beta/models/{model}:{action}", {}
        return (
            ("/v1/messages/count_tokens", {})
            if model == "count-tokens"
            else ("/v1/messages", {"model": model})
        )

    def address(self, request: Outgoing) -> str:
        model, endpoint = quote(self.model.id.removeprefix("models/"), safe="@"), request.target.endpoint
        place = (
            ""
            if self.key()
            else f"/projects/{quote(self._project)}/locations/{quote(self.model.region or '')}"
        )
        if self.vendors == ("gemini",):
            action = f"{endpoint.action}{'?alt=sse' * endpoint.stream}"
            return f"{self.base_url}/v1beta1{place}/publishers/google/models/{model}:{action}"
        request.body = {
            "anthropic_version": "vertex-2023-10-16",
            **version_in_body(request.headers),
            **request.body,
        }
        if endpoint.output is Output.FREE:
            model = "count-tokens"
        else:
            del request.body["model"]
        action = "streamRawPredict" if request.body.get("stream") else "rawPredict"
        return f"{self.base_url}/v1{place}/publishers/anthropic/models/{model}:{action}"

    async def sign(self, request: httpx2.Request) -> str:
        if self.key():
            return await super().sign(request)
        credentials: Any = await asyncio.to_thread(self.sign_in)
        credentials.apply(headers := dict[str, str]())
        request.headers.update(headers)
        return str(credentials.token)

    def _credential(self) -> object:
        from google.auth.transport.requests import Request

        if not self._project:
            raise SignInError("no project is named. Give the model its 'project'")
        if not (credentials := self._default[0]).valid:
            credentials.refresh(Request())
        return credentials

    @property
    def _project(self) -> str:
        return self.model.project or self._default[1] or ""

    @cached_property
    def _default(self) -> tuple[Any, str | None]:
        import google.auth

        return google.auth.default(scopes=[_SCOPE])
