"""One request of an agent to a model, and what all such requests share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile

from pytest_agentbench.gateway.bounds import bound
from pytest_agentbench.gateway.budget import Budget
from pytest_agentbench.gateway.client import Client
from pytest_agentbench.gateway.routes import provider_of
from pytest_agentbench.gateway.session import Session
from pytest_agentbench.gateway.upstream import Upstream
from pytest_agentbench.gateway.waits import Span
from pytest_agentbench.llm.apis.api import Target
from pytest_agentbench.llm.apis.request import Output
from pytest_agentbench.llm.json_values import Object, as_object


@dataclass(frozen=True, slots=True)
class SharedServices:
    """What all requests share."""

    budget: Budget
    upstream: Upstream
    announce: Callable[[str, str], None]
    """Takes a model's name, and what it is waited for."""
    breaking_streams: set[str] = field(default_factory=set)
    """Providers that have broken a stream. Their replies are passed on only when whole, and so retried unseen."""


class ModelCall:
    def __init__(
        self,
        services: SharedServices,
        session: Session,
        role: str,
        target: Target,
        asked: Object,
        client: Client,
    ) -> None:
        self.services, self.budget, self.session, self.client = services, services.budget, session, client
        self.role, self.route, self.target, self.asked = role, session.grant.routes[role], target, asked
        self.request = bound(target, asked, client.request.headers, self.route)
        self.is_turn = target.endpoint.output is Output.REPLY
        self.span = Span(client.gone)
        self._was_counted = False

    def holds_back(self) -> bool:
        """Returns whether the reply is passed on only once it is whole."""
        return self.client.takes_whole or provider_of(self.route).base_url in self.services.breaking_streams

    def note_broken_stream(self) -> None:
        self.services.breaking_streams.add(provider_of(self.route).base_url)

    async def count_tokens(self) -> None:
        """Asks the provider to count the input, once, so that less is reserved."""
        if self.request.is_countable and not self._was_counted:
            self._was_counted, request = True, self.request
            count = self.services.upstream.count_tokens
            if tokens := await count(
                self.session, self.route, self.target, request.body, self.client.request.headers
            ):
                request.tighten(tokens)

    def may_be_empty(self) -> bool:
        """A model may well have nothing to add to a tool's result."""
        roles = [message.role for message in self.target.api.request.messages(self.request.body)]
        return (
            not self.is_turn
            or self.request.output_limit == 0
            or bool(as_object(self.request.body.get("prompt_cache_options")).get("prewarm"))
            or "tool" in takewhile(lambda role: role != "model", reversed(roles))
        )
