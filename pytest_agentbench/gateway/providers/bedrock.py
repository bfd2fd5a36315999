"""Amazon Bedrock."""

from __future__ import annotations

import asyncio
import importlib.util
import os
import re
from collections.abc import AsyncIterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pytest_agentbench.errors import Unavailable
from pytest_agentbench.gateway.providers.base import Cloud, Outgoing, SignInError, version_in_body
from pytest_agentbench.llm.apis import anthropic, bedrock_invoke
from pytest_agentbench.llm.apis.api import Target
from pytest_agentbench.llm.apis.bedrock_converse import BEDROCK
from pytest_agentbench.llm.apis.request import Output
from pytest_agentbench.llm.eventstream import FrameSplitter
from pytest_agentbench.llm.json_values import load
from pytest_agentbench.llm.sse import SERVER_SENT_EVENTS, encode_event
from pytest_agentbench.suite.models import Model

if TYPE_CHECKING:
    import httpx2

_REGIONS = ("AWS_REGION", "AWS_DEFAULT_REGION")
_ENDPOINTS = ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL")
_BETAS = frozenset(
    {
        "compact-2026-01-12",
        "compact-2026-09-04",
        "computer-use-2025-01-24",
        "computer-use-2025-11-24",
        "context-1m-2025-08-07",
        "context-management-2025-06-27",
        "dangerous-tool-use-2026-09-03",
        "effort-2025-11-24",
        "fine-grained-tool-streaming-2025-05-14",
        "inline-tools-2026-09-15",
        "mid-conversation-output-config-2026-07-01",
        "mid-conversation-tool-changes-2026-07-01",
        "server-side-fallback-2026-06-01",
        "thinking-binding-controls-2026-08-01",
        "thinking-display-updates-2026-08-18",
        "tool-search-tool-2025-10-19",
    }
)
"""The flags of `anthropic-beta` that Bedrock knows. It refuses a request with any other."""
_RENAMED_BETAS = {"advanced-tool-use-2025-11-20": "tool-search-tool-2025-10-19"}


class Bedrock(Cloud):
    host = BEDROCK
    keys = frozenset({"region", "deployment"})
    library = "botocore"

    @property
    def vendors(self) -> tuple[str, ...]:
        if "application-inference-profile/" in self.model.id:  # Its name does not tell its model.
            return ("bedrock", "anthropic", "openai")
        return ("bedrock", "anthropic" if "anthropic" in self.model.id else "openai")

    @property
    def own_url(self) -> str:
        return self.host.url.format(region=self.model.region)

    def resolved(self) -> Model:
        if not importlib.util.find_spec(self.library):
            raise Unavailable("install 'pytest-agentbench[bedrock]' to use a model on Bedrock")
        in_arn = re.match(r"arn:[\w-]+:bedrock:([a-z0-9-]+):", self.model.deployment or self.model.id)
        region = (
            self.model.region
            or (in_arn and in_arn[1])
            or next(filter(None, map(os.environ.get, _REGIONS)), None)
        )
        region = region or self._session.get_config_variable("region")
        if not region:
            raise Unavailable("set AWS_REGION, or the model's region, to one such as us-east-1")
        url = self.model.base_url or next(filter(None, map(os.environ.get, _ENDPOINTS)), None)
        return self.model.model_copy(update={"region": region, "base_url": url})

    def address(self, request: Outgoing) -> str:
        api, endpoint = request.target.api, request.target.endpoint
        name = self.model.deployment or self.model.id
        if api.vendor.name == "openai":
            request.body = request.body | {"model": name}
            return f"{self.base_url}/openai/v1/{endpoint.action}"
        if api is not anthropic.API:
            return api.request.url(self.base_url, endpoint, name)
        form, body = bedrock_invoke.InvokeRequest(), bedrock_invoke.from_messages(request.body)
        body |= version_in_body(request.headers)
        asked = (
            _RENAMED_BETAS.get(beta, beta)
            for beta in re.split(r"[, ]+", request.headers.pop("anthropic-beta", ""))
        )
        if betas := [beta for beta in dict.fromkeys(asked) if beta in _BETAS]:
            body["anthropic_beta"] = [*betas, *body.get("anthropic_beta", ())]
        if endpoint.output is Output.FREE:
            endpoint, request.body = form.counting(body)
        else:
            endpoint = bedrock_invoke.STREAM if request.body.get("stream") else bedrock_invoke.WHOLE
            request.body = body
        return form.url(self.base_url, endpoint, name)

    async def sign(self, request: httpx2.Request) -> str:
        if self.key():
            return await super().sign(request)
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        credentials: Any = await asyncio.to_thread(self.sign_in)
        signed = AWSRequest("POST", str(request.url), {"content-type": "application/json"}, request.content)
        SigV4Auth(credentials, "bedrock", self.model.region or "").add_auth(signed)
        request.headers.update(dict(signed.headers.items()))
        return str(credentials.token or credentials.secret_key)

    async def adapt(self, target: Target, response: httpx2.Response) -> httpx2.Response:
        import httpx2

        if target.api is not anthropic.API or not response.is_success:
            return response
        if target.endpoint.output is Output.FREE:
            counted = load(await response.aread()) or {}
            return httpx2.Response(200, json={"input_tokens": counted.get("inputTokens")})
        if "eventstream" not in response.headers.get("content-type", ""):
            return response
        headers = {"content-type": SERVER_SENT_EVENTS.content_type}
        return httpx2.Response(200, headers=headers, content=_as_server_sent_events(response))

    def _credential(self) -> object:
        if (credentials := self._session.get_credentials()) is None:
            raise SignInError("botocore found no credentials")
        return credentials.get_frozen_credentials()

    @cached_property
    def _session(self) -> Any:
        import botocore.session

        return botocore.session.get_session()


async def _as_server_sent_events(response: httpx2.Response) -> AsyncIterator[bytes]:
    splitter = FrameSplitter()
    try:
        async for chunk in response.aiter_bytes():
            for frame in splitter.feed(chunk):
                outer = load(frame.data) or {}
                event = {"type": "error", **outer} if "error" in outer else bedrock_invoke.unwrapped(outer)
                yield encode_event(event or {"type": "ping"}, str(event.get("type", "ping")))
    finally:
        await response.aclose()
