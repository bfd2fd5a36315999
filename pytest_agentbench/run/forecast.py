"""What planned cells may cost, model by model: from a pilot run, or else from a rough guess at tokens."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from pytest_agentbench.gateway.routes import Route, cost_of, largest_reservation, resolve_route
from pytest_agentbench.report import figures
from pytest_agentbench.store.records import (
    NANO,
    Tokens,
)
from pytest_agentbench.store.results import Results
from pytest_agentbench.suite.arms import Arm
from pytest_agentbench.suite.suites import Suite
from pytest_agentbench.suite.tasks import Task
from pytest_agentbench.text import count

_BYTES_A_TOKEN = 4
_ENVELOPE = 2000  # Bytes of a request that are not its prompt. A reservation counts each byte as a token.
_GUESSED_REPLY = 500
_GUESSED_LOOP = (10, 10_000)  # Requests a turn, and tokens that each adds to the prompt.


@dataclass
class _Forecast:
    """For one model, in nano-dollars."""

    route: Route
    cells: int = 0
    expected: float = 0
    worst: float = 0
    largest_reservation: int = 0

    def add(self, task: Task, arm: Arm, pilots_cost: float | None, pilots_reservation: int | None) -> None:
        route = self.route
        each_turn, added = (1, 0) if arm.kind == "chat" else _GUESSED_LOOP
        requests = min(each_turn * len(task.prompts), arm.max_turns or math.inf)
        size = sum(len(text.encode(errors="replace")) for text in (*task.prompts, arm.system or ""))
        tokens = added + size // _BYTES_A_TOKEN
        guess = cost_of(route, Tokens(tokens, min(_GUESSED_REPLY, route.model.max_output))) or 0
        reservation = largest_reservation(route, tokens * _BYTES_A_TOKEN + _ENVELOPE) or 0
        self.cells += 1
        self.expected += requests * guess if pilots_cost is None else pilots_cost
        self.worst += min(
            math.inf if arm.budget is None else float(arm.budget * NANO),
            reservation if arm.kind == "chat" and len(task.prompts) == 1 else math.inf,
        )
        self.largest_reservation = max(self.largest_reservation, pilots_reservation or reservation)

    def sentence(self, budget: int | None) -> str:
        route = self.route
        cap = None if route.model.budget is None else float(route.model.budget * NANO)
        own_cap = "" if cap is None else f", cap {_dollars(cap)}"
        if route.price is None:
            return f"price unknown{own_cap}. Give it a 'price', or plan where its provider can be reached."
        worst = min(limit for limit in (self.worst, cap, budget) if limit is not None)
        most = "bounded only by --budget" if worst == math.inf else _dollars(worst)
        return (
            f"expected {_dollars(self.expected)}, worst case {most}, largest reservation"
            f" {_dollars(self.largest_reservation)}{own_cap}{' (synthetic)' * route.synthetic}"
        )


def cost_lines(
    suite: Suite, cells: Sequence[tuple[Task, Arm]], pilot: Results | None, budget: int | None
) -> Iterator[str]:
    measured = _pilot_costs(pilot, suite.name)
    rows = sorted((r.reserved, r.model) for cell in (pilot.cells if pilot else ()) for r in cell.requests)
    reserved = {model: amount for amount, model in rows}
    models: dict[str, _Forecast] = {}
    for task, arm in cells:
        for name in dict.fromkeys(arm.roles.values()):
            if name not in models:
                models[name] = _Forecast(resolve_route(name, suite.model(name, arm.place), offline=True))
            models[name].add(task, arm, measured.get((arm.name, name)), reserved.get(name))
    if models:
        basis = "the pilot run" if measured else "a rough guess at tokens; --pilot=RUN gives a measured one"
        yield f"\nCost of {suite.name}, estimated from {basis}:"
    for name, forecast in models.items():
        yield f"  {name}: {count(forecast.cells, 'cell')}, {forecast.sentence(budget)}"
    if not measured and any(arm.kind != "chat" and arm.roles for _, arm in cells):
        yield "  An agent's own prompts and output limit can make a reservation several times as large."
    if budget is not None and sum(forecast.expected for forecast in models.values()) > budget:
        yield f"  That is more than the budget of {_dollars(budget)}, so the run would be cut short."


def _pilot_costs(pilot: Results | None, suite: str) -> Mapping[tuple[str, str], float]:
    """The mean cost of a cell, by arm and model. What is held counts in full."""
    cells = [
        cell
        for cell in (pilot.cells if pilot else ())
        if cell.key.suite == suite and cell.outcome.status.final
    ]
    pairs = {(cell.key.arm, request.model) for cell in cells for request in cell.requests}
    return {
        (arm, model): fmean(
            sum(r.spent for r in cell.requests if r.model == model) for cell in cells if cell.key.arm == arm
        )
        for arm, model in pairs
    }


def _dollars(nano: float) -> str:
    return figures.dollars(nano / NANO)
