"""`agentbench plan`: what a run would do and cost, and what it could detect. It needs no key."""

from __future__ import annotations

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from pytest_agentbench.cli.session import broke_off, drive
from pytest_agentbench.errors import UserError
from pytest_agentbench.gateway.routes import Route, cost_of, largest_reservation, resolve_route
from pytest_agentbench.plugin.catalog import Entry
from pytest_agentbench.plugin.gating import gates_of
from pytest_agentbench.plugin.state import CELL
from pytest_agentbench.report.planning import power_lines
from pytest_agentbench.report.sources import read_source
from pytest_agentbench.store.records import (
    NANO,
    ArmInfo,
    CellKey,
    Outcome,
    RunInfo,
    SuiteInfo,
    TaskInfo,
    Tokens,
)
from pytest_agentbench.store.results import CellResult, Results
from pytest_agentbench.text import count, printable

PASSES_ON = True
_SHOWN = 6
_BYTES_A_TOKEN = 4
_ENVELOPE = 2000  # Bytes of a request that are not its prompt. A reservation counts each byte as a token.
_GUESSED_REPLY = 500
_GUESSED_LOOP = (10, 10_000)  # Requests a turn, and tokens that each adds to the prompt.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("suite", metavar="SUITE", help="a suite, or a folder of suites")
    parser.add_argument(
        "--pilot", metavar="RUN", type=Path, help="an earlier run to take costs and rates from"
    )
    parser.add_argument(
        "--detect", metavar="POINTS", type=float, help="the difference in pass rate to look for"
    )
    parser.epilog = "Other options go to pytest: --arms, --trials, --seed, --budget, --gate, -k, -m."


def run(options: argparse.Namespace) -> int:
    if options.detect is not None and not 1 <= options.detect < 100:
        raise UserError(f"--detect={options.detect:g}: give points from 1 to 99, such as --detect=10.")
    pilot = options.pilot and read_source(options.pilot)
    session = drive([options.suite, "--collect-only", "-n0", *options.pytest_arguments], quiet=True)
    if broke_off(session):
        return session.code
    keys = [item.stash[CELL] for item in session.items if CELL in item.stash]
    collection = session.collection
    if collection is None or not (keys or collection.remarks):
        raise UserError("no cell was chosen. Check the path, -k and -m.", options.suite)
    run_options = collection.greeting.options
    entries = [
        entry
        for entry in collection.catalog.entries.values()
        if entry.suite.name in {key.suite for key in keys}
    ]
    gates = gates_of(entries, run_options)
    lines = [*collection.remarks, "", f"Schedule, from seed {run_options.seed or 0}:"]
    lines += [f"  {number}. {key.suite}/{key}" for number, key in enumerate(keys[:_SHOWN], 1)]
    lines += [f"  and {len(keys) - _SHOWN:,} more; `pytest --collect-only -q` lists all"] * (
        len(keys) > _SHOWN
    )
    for entry in entries:
        lines += _costs(
            entry, [key for key in keys if key.suite == entry.suite.name], pilot, run_options.budget
        )
    planned = Results(
        RunInfo(seed=run_options.seed or 0, stop_early=run_options.stop_early),
        {entry.suite.name: _info(entry, keys, gates[entry.suite.name]) for entry in entries},
        [CellResult(key, order, Outcome.of("stopped")) for order, key in enumerate(keys, 1)],
    )
    lines += ["", *power_lines(planned, pilot, options.detect and options.detect / 100)]
    print(printable("\n".join(lines)))
    return 0


def _info(entry: Entry, keys: Sequence[CellKey], gates: tuple[str, ...]) -> SuiteInfo:
    chosen = {key.task for key in keys if key.suite == entry.suite.name}
    tasks = {
        name: TaskInfo(
            name,
            tags=task.tags,
            group=task.group,
            checked=bool(task.checks) or name in entry.sources,
            score_range=task.score_range,
        )
        for name, task in ((name, entry.tasks[name].task) for name in entry.tasks if name in chosen)
    }
    return SuiteInfo(entry.suite.name, tuple(ArmInfo(arm.name) for arm in entry.arms), tasks, gates=gates)


def _costs(entry: Entry, keys: Sequence[CellKey], pilot: Results | None, budget: int | None) -> Iterator[str]:
    suite, arms = entry.suite, {arm.name: arm for arm in entry.arms}
    routes = {
        name: resolve_route(name, suite.model(name, arm.place), offline=True)
        for arm in arms.values()
        for name in arm.roles.values()
    }
    measured = _pilot_costs(pilot, suite.name)
    rows = sorted((r.reserved, r.model) for cell in (pilot.cells if pilot else ()) for r in cell.requests)
    reserved = {model: amount for amount, model in rows}
    cells: Counter[str] = Counter()
    expected: dict[str, float] = defaultdict(float)
    worst: dict[str, float] = defaultdict(float)
    largest: dict[str, int] = defaultdict(int)
    for key in keys:
        arm, task = arms[key.arm], entry.tasks[key.task].task
        requests, added = (1, 0) if arm.kind == "chat" else _GUESSED_LOOP
        requests = min(requests * len(task.prompts), arm.max_turns or requests * len(task.prompts))
        tokens = (
            added
            + sum(len(text.encode(errors="replace")) for text in (*task.prompts, arm.system or ""))
            // _BYTES_A_TOKEN
        )
        for name in set(arm.roles.values()):
            route = routes[name]
            guess = requests * (
                cost_of(route, Tokens(tokens, min(_GUESSED_REPLY, route.model.max_output))) or 0
            )
            reservation = largest_reservation(route, tokens * _BYTES_A_TOKEN + _ENVELOPE) or 0
            one_request = arm.kind == "chat" and len(task.prompts) == 1
            bounds = [
                float("inf") if arm.budget is None else float(arm.budget * NANO),
                *[reservation] * one_request,
            ]
            cells[name] += 1
            expected[name] += measured.get((key.arm, name), guess)
            worst[name] += min(bounds)
            largest[name] = max(largest[name], reserved.get(name, reservation))
    if routes:
        basis = "the pilot run" if measured else "a rough guess at tokens; --pilot=RUN gives a measured one"
        yield f"\nCost of {suite.name}, estimated from {basis}:"
    for name in cells:
        priced = _priced(routes[name], expected[name], worst[name], largest[name], budget)
        yield f"  {name}: {count(cells[name], 'cell')}, {priced}"
    if not measured and any(arm.kind != "chat" and arm.roles for arm in arms.values()):
        yield "  An agent's own prompts and output limit can make a reservation several times as large."
    if budget is not None and sum(expected.values()) > budget:
        yield f"  That is more than the budget of {_dollars(budget)}, so the run would be cut short."


def _priced(route: Route, expected: float, worst: float, largest: int, budget: int | None) -> str:
    cap = None if route.model.budget is None else float(route.model.budget * NANO)
    own_cap = "" if cap is None else f", cap {_dollars(cap)}"
    if route.price is None:
        return f"price unknown{own_cap}. Give it a 'price', or plan where its provider can be reached."
    worst = min(limit for limit in (worst, cap, budget) if limit is not None)
    most = "bounded only by --budget" if worst == float("inf") else _dollars(worst)
    label = " (synthetic)" if route.info.synthetic else ""
    return f"expected {_dollars(expected)}, worst case {most}, largest reservation {_dollars(largest)}{own_cap}{label}"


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
    return f"${nano / NANO:,.2f}" if nano >= NANO / 10 or not nano else f"${nano / NANO:.4f}"
