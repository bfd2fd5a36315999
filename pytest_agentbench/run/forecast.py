"""What planned cells may cost, model by model: from a pilot run, or else from a rough guess at tokens."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_agentbench.analysis import figures
from pytest_agentbench.gateway.limiter import MOST_BILLED
from pytest_agentbench.gateway.routes import Route, cost_of, largest_reservation, resolve_route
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


class _Measured(NamedTuple):
    """Of one arm's cells with one model in the pilot run, at today's price."""

    cost: float
    reservation: float


@dataclass
class _Forecast:
    """For one model, in nano-dollars."""

    route: Route
    cells: int = 0
    expected: float = 0
    worst: float = 0
    largest_reservation: float = 0
    guessed: bool = False

    def add(self, task: Task, arm: Arm, pilot: _Measured | None) -> None:
        route = self.route
        each_turn, added = (1, 0) if arm.kind == "chat" else _GUESSED_LOOP
        requests = min(each_turn * len(task.prompts), arm.max_turns or math.inf)
        size = sum(len(text.encode(errors="replace")) for text in (*task.prompts, arm.system or ""))
        tokens = added + size // _BYTES_A_TOKEN
        guess = (
            cost_of(route, Tokens(tokens, min(_GUESSED_REPLY, route.model.max_output or _GUESSED_REPLY))) or 0
        )
        reservation = largest_reservation(route, tokens * _BYTES_A_TOKEN + _ENVELOPE) or 0
        self.cells += 1
        self.expected += pilot.cost if pilot else requests * guess
        self.guessed |= pilot is None
        self.worst += min(
            math.inf if arm.budget is None else float(arm.budget * NANO),
            MOST_BILLED * reservation if arm.kind == "chat" and len(task.prompts) == 1 else math.inf,
        )
        self.largest_reservation = max(self.largest_reservation, pilot.reservation if pilot else reservation)

    @property
    def cap(self) -> float | None:
        return None if self.route.model.budget is None else float(self.route.model.budget * NANO)

    def sentence(self, budget: int | None) -> str:
        route, cap = self.route, self.cap
        own_cap = "" if cap is None else f", cap {_dollars(cap)}"
        if route.price is None:
            return f"price unknown{own_cap}. Give it a 'price', or plan where its provider can be reached."
        worst = min(limit for limit in (self.worst, cap, budget) if limit is not None)
        reservation = min(self.largest_reservation, cap or math.inf, budget or math.inf)
        most = "bounded only by --budget" if worst == math.inf else _dollars(worst)
        return (
            f"expected {_dollars(self.expected)}, worst case {most}, largest reservation"
            f" {_dollars(reservation)}{own_cap}{' (synthetic)' * route.synthetic}"
        )


def expected_cost(suite: Suite, cells: Sequence[tuple[Task, Arm]], pilot: Results | None) -> float | None:
    """In nano-dollars. None if a price is unknown."""
    models = _forecasts(suite, cells, pilot)[0].values()
    return sum(each.expected for each in models) if all(each.route.price for each in models) else None


def _forecasts(
    suite: Suite, cells: Sequence[tuple[Task, Arm]], pilot: Results | None
) -> tuple[dict[str, _Forecast], bool]:
    """By model, and whether the pilot served for any."""
    models: dict[str, _Forecast] = {}
    measured: dict[tuple[str, str], _Measured | None] = {}
    for task, arm in cells:
        for name in dict.fromkeys(arm.roles.values()):
            if name not in models:
                models[name] = _Forecast(resolve_route(name, suite.model(name, arm.place), offline=True))
            if (arm.name, name) not in measured:
                measured[arm.name, name] = _measure(pilot, suite.name, arm.name, models[name].route)
            models[name].add(task, arm, measured[arm.name, name])
    return models, any(measured.values())


def cost_lines(
    suite: Suite, cells: Sequence[tuple[Task, Arm]], pilot: Results | None, budget: int | None
) -> Iterator[str]:
    models, piloted = _forecasts(suite, cells, pilot)
    if models:
        basis = "the pilot run" if piloted else "a rough guess at tokens; --pilot=RUN gives a measured one"
        yield f"\nCost of {suite.name}, estimated from {basis}:"
    for name, forecast in models.items():
        yield f"  {name}: {count(forecast.cells, 'cell')}, {forecast.sentence(budget)}"
        if piloted and forecast.guessed:
            yield "    This is a rough guess for arms that did not use it in the pilot run."
        if forecast.cap is not None and forecast.expected > forecast.cap:
            yield "    That is more than its cap, so the run would be cut short."
    if not piloted and any(arm.kind != "chat" and arm.roles for _, arm in cells):
        yield "  An agent's own prompts and output limit can make a reservation several times as large."
    if budget is not None and sum(forecast.expected for forecast in models.values()) > budget:
        yield f"  That is more than the budget of {_dollars(budget)}, so the run would be cut short."


def _measure(pilot: Results | None, suite: str, arm: str, route: Route) -> _Measured | None:
    if pilot and suite in pilot.suites:  # ARM and ARM:REF stand for each other.
        names = [each.name for each in pilot.suites[suite].arms]
        twins = (name for name in names if name.partition(":")[0] == arm.partition(":")[0])
        arm = arm if arm in names else next(twins, arm)
    cells = [
        cell
        for cell in (pilot.cells if pilot else ())
        if (cell.key.suite, cell.key.arm) == (suite, arm) and cell.outcome.status.final
    ]
    if not (requests := [each for cell in cells for each in cell.requests if each.model == route.name]):
        return None
    counted = [(each.spent, cost_of(route, each.trace.tokens)) for each in requests]
    then, now = (sum(pair[side] or 0 for pair in counted if pair[1] is not None) for side in (0, 1))
    # What has no count of tokens, such as a held request, is taken to change in price as the rest has.
    change = now / then if then else 1
    uncounted = sum(spent for spent, cost in counted if cost is None)
    largest = max(each.reserved for each in requests) * change or largest_reservation(route, _ENVELOPE) or 0
    return _Measured((now + uncounted * change) / len(cells), largest)


def _dollars(nano: float) -> str:
    return figures.dollars(nano / NANO)
