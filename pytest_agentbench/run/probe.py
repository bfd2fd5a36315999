"""One tiny request for each model, through a real gateway, in each shape that its arms will use."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pytest_agentbench.errors import CellFault, Unavailable
from pytest_agentbench.gateway import prices
from pytest_agentbench.gateway.routes import Route, missing_key, resolve_route
from pytest_agentbench.llm.conversation import Message, Tool
from pytest_agentbench.run.own_requests import OwnRequests
from pytest_agentbench.suite.models import Model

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


def probe(models: Iterable[tuple[str, Model, Shape]], budget: int | None) -> Iterator[Finding]:
    with OwnRequests() as own:
        for name, model, shape in models:
            try:
                if lack := missing_key(model):
                    raise Unavailable(lack)
                route = resolve_route(name, model.model_copy(update={"retry_for": 0}))
                yield _ask(route, shape, own, budget if route.price else None)
            except (Unavailable, CellFault) as error:
                said = (
                    error.detail.removeprefix(f"model '{name}': ") if isinstance(error, CellFault) else error
                )
                yield Finding(False, f"{name}: FAILED: {said}")


def _ask(route: Route, shape: Shape, own: OwnRequests, budget: int | None) -> Finding:
    if "embed" in route.model.id:
        return Finding(
            route.price is not None, f"{route.name}: an embedding model, not asked. {_price(route)}"
        )
    with own.client(route, budget, shape.apis) as client:
        prompt = "Call the tool ping with the word hello." if shape.with_tools else "Say hello."
        reply = client.chat([Message("user", prompt)], tools=[_TOOL] * shape.with_tools, max_output=_OUTPUT)
    row = list(own.journal.requests(own.attempt))[-1]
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
