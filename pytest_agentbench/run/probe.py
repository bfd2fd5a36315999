"""One tiny request for each model, through a real gateway, in each shape that its arms will use."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pytest_agentbench.agents.client import ModelAccess, ModelClient
from pytest_agentbench.agents.notes import Notes
from pytest_agentbench.agents.time_limit import TimeLimit
from pytest_agentbench.errors import CellFault, Unavailable
from pytest_agentbench.gateway import prices
from pytest_agentbench.gateway.access import Grant
from pytest_agentbench.gateway.routes import Route, missing_key, preferred_api, resolve_route, secrets_of
from pytest_agentbench.gateway.server import Gateway
from pytest_agentbench.llm.apis import APIS
from pytest_agentbench.llm.apis.api import Api
from pytest_agentbench.llm.conversation import Message, Tool
from pytest_agentbench.store.journal import Journal
from pytest_agentbench.store.records import CellKey, RunInfo
from pytest_agentbench.suite.arms import MAIN_ROLE
from pytest_agentbench.suite.models import Model
from pytest_agentbench.text import Redactor

_OUTPUT = 1024
_TOOL = Tool(
    "ping", "Shows that you can call a tool.", {"type": "object", "properties": {"word": {"type": "string"}}}
)


class Shape(NamedTuple):
    """How an agent asks."""

    with_tools: bool = False
    apis: tuple[str, ...] = ()
    """Those that it speaks, if it is not the one that our own client would choose."""


class Finding(NamedTuple):
    ok: bool
    line: str


@dataclass
class _Caller:
    access: Mapping[str, ModelAccess]
    notes: Notes = field(default_factory=Notes)
    time_limit: TimeLimit = field(default_factory=TimeLimit)

    def timed_out(self) -> CellFault:
        return CellFault("timeout", "")


class _Client(ModelClient):
    apis: tuple[str, ...] = ()

    def _api(self, *, responses: bool) -> Api:
        route = self._access.route
        spoken = (
            api for name in self.apis for api in APIS if api.name == name and api.vendor.name in route.wires
        )
        return next(spoken, preferred_api(route, responses=responses))


def probe(models: Iterable[tuple[str, Model, Shape]], budget: int | None) -> Iterator[Finding]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Journal.create(Path(folder, "journal"), RunInfo()) as journal,
    ):
        for attempt, (name, model, shape) in enumerate(models, 1):
            try:
                if lack := missing_key(model):
                    raise Unavailable(lack)
                route = resolve_route(name, model.model_copy(update={"retry_for": 0}))
                yield _ask(route, shape, attempt, journal, Path(folder), budget if route.price else None)
            except (Unavailable, CellFault) as error:
                said = (
                    error.detail.removeprefix(f"model '{name}': ") if isinstance(error, CellFault) else error
                )
                yield Finding(False, f"{name}: FAILED: {said}")


def _ask(
    route: Route, shape: Shape, attempt: int, journal: Journal, folder: Path, budget: int | None
) -> Finding:
    if "embed" in route.model.id:
        return Finding(
            route.price is not None, f"{route.name}: an embedding model, not asked. {_price(route)}"
        )
    redactor, socket = Redactor(secrets_of([route.model])), folder / "gateway"
    # A gateway for each, since one model's bad key would stop the others.
    with Gateway(
        journal, budget=budget, socket_path=socket, redactor=redactor, on_stop=lambda _: None
    ) as gateway:
        keys = gateway.grant(Grant(attempt, CellKey("", "probe", "", 1), 0, {MAIN_ROLE: route}, folder))
        client = _Client(_Caller({MAIN_ROLE: ModelAccess(route, keys[MAIN_ROLE], socket)}), MAIN_ROLE)
        client.apis = shape.apis
        prompt = "Call the tool ping with the word hello." if shape.with_tools else "Say hello."
        reply = client.chat([Message("user", prompt)], tools=[_TOOL] * shape.with_tools, max_output=_OUTPUT)
        gateway.revoke(attempt)
    row = list(journal.requests(attempt))[-1]
    trace, tokens = row.trace, row.trace.tokens
    problems = {
        "It did not call the tool that it was asked to.": shape.with_tools
        and not (reply.tool_calls or route.synthetic),
        "It reports no usage, so each request would hold its whole reservation.": tokens.total is None
        and route.paid,
        "Give it a 'price': without one it cannot run under a budget.": route.price is None,
    }
    found = [problem for problem, holds in problems.items() if holds]
    facts = (
        f"{trace.wire}{', with tools' * shape.with_tools}",
        f"served {trace.served or 'an unnamed model'}{f' at {trace.rate}' if trace.rate else ''}",
        "no usage"
        if tokens.total is None
        else f"{tokens.total - (tokens.output or 0)} tokens in and {tokens.output} out",
        "cost unknown" if row.cost is None else f"cost {prices.shown(row.cost)}",
    )
    verdict = f"FAILED: {' '.join(found)}" if found else "ok."
    return Finding(not found, f"{route.name}: {verdict} ({'; '.join(facts)}). {_price(route)}")


def _price(route: Route) -> str:
    if route.price is None:
        return "Its price is unknown."
    return f"Price: ${route.price.input:f} in and ${route.price.output:f} out a million tokens ({route.price_source})."
