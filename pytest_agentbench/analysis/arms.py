"""What is known of one arm by itself."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pytest_agentbench.analysis.behaviour import Flag
from pytest_agentbench.analysis.columns import Columns, Table
from pytest_agentbench.analysis.confirmation import Confirmation
from pytest_agentbench.analysis.failures import CheckCounts, FailureGroup, check_counts, failure_groups
from pytest_agentbench.analysis.metrics import METRICS
from pytest_agentbench.analysis.reuse import Reused
from pytest_agentbench.analysis.spending import Spending, spending_by, spending_of
from pytest_agentbench.analysis.usage import has_unseen_cost
from pytest_agentbench.stats.confidence import Confidence
from pytest_agentbench.stats.intervals import amount_interval, mean_interval
from pytest_agentbench.stats.repeats import pass_all_k, pass_at_k
from pytest_agentbench.stats.samples import Scope
from pytest_agentbench.store.hashing import digest
from pytest_agentbench.store.records import Status
from pytest_agentbench.store.results import CellResult


@dataclass(frozen=True)
class Range:
    low: float
    high: float


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    general: Range


@dataclass(frozen=True)
class Summary:
    """One figure over the cells that have a result."""

    mean: float
    median: float
    q1: float
    q3: float
    total: float
    cells: int
    unknown: int
    """Cells with a result that lack the figure, and so are in none of the above."""


@dataclass(frozen=True)
class ArmFindings:
    planned: int
    passed: int
    failed: int
    measured: int
    error: int
    not_run: int
    pass_rate: Estimate | None
    score: Estimate | None
    pass_at_k: Mapping[str, float]
    pass_all_k: Mapping[str, float]
    reasons: Mapping[str, Mapping[str, int]]
    """For each status other than a pass, how often each reason was given."""
    figures: Mapping[str, Summary]
    """Our own figures, by the names in `METRICS`."""
    metrics: Mapping[str, Summary]
    """Those that the arm recorded."""
    labels: Mapping[str, Mapping[str, int]]
    tool_calls: Mapping[str, int]
    spending: Spending
    cost_per_pass: float | None
    """None with no pass, or when any cost is unknown."""
    by_model: Mapping[str, Spending]
    by_role: Mapping[str, Spending]
    system_prompts: tuple[str, ...]
    """The hashes of the system prompts that it sent."""
    same_system_prompt: bool | None
    """Whether every cell sent the same ones."""
    cost: Estimate | None = None
    """Of a cell, on average."""
    broken_tasks: tuple[str, ...] | None = None
    """Those shown to have broken. None without `--confirm`."""
    confirmation: Confirmation | None = None
    reused: Reused | None = None
    not_needed: int = 0
    """Those of `not_run` that `--stop-early` left out."""
    same_as: str | None = None
    """The arm whose cells these are, since nothing differs between the two."""
    checks: Mapping[str, CheckCounts] = field(default_factory=dict)
    failures: Sequence[FailureGroup] = ()
    flags: Sequence[Flag] = ()
    tasks: int = 0
    tasks_hash: str = ""
    """Of the tasks that it has cells of. Figures of different runs are alike only where this is."""


def describe_arm(table: Table, arm: str, cells: Sequence[CellResult], confidence: Confidence) -> ArmFindings:
    columns = table.arms[arm]
    tasks = {table.tasks[index].id: table.tasks[index] for index in np.unique(columns.tasks).tolist()}
    statuses = Counter(cell.outcome.status for cell in cells)
    reasons: dict[str, Counter[str]] = defaultdict(Counter)
    labels: dict[str, Counter[str]] = defaultdict(Counter)
    for cell in cells:
        if cell.outcome.reason:
            reasons[cell.outcome.status.value][cell.outcome.reason] += 1
        for name, word in cell.outcome.labels.items():
            labels[name][word] += 1
    requests = [request for cell in cells for request in cell.requests]
    prompts = {frozenset(filter(None, (each.trace.system_hash for each in cell.requests))) for cell in cells}
    prompts.discard(frozenset())
    spending = spending_of(requests) if requests else _stated_spending(columns)
    kept = [request for request in requests if not request.trace.lost]
    own_cost = (spending if len(kept) == len(requests) else spending_of(kept)).cost_usd
    if any(map(has_unseen_cost, cells)):
        spending, own_cost = replace(spending, cost_usd=None, tokens=None), None
    any_of_k, all_of_k = _repeats(table, columns)
    passed = statuses[Status.PASSED]
    cost_per_pass = own_cost / passed if passed and own_cost is not None else None
    if cost_per_pass and table.uneven:
        cost, rate = (table.mean(columns.tasks, columns.values(name)) for name in ("cost", "pass_rate"))
        cost_per_pass = cost / rate
    return ArmFindings(
        planned=len(cells),
        passed=passed,
        failed=statuses[Status.FAILED],
        measured=statuses[Status.MEASURED],
        error=statuses[Status.ERROR],
        not_run=statuses[Status.NOT_RUN],
        pass_rate=estimate(table, columns, "pass_rate", confidence),
        score=estimate(table, columns, "score", confidence),
        pass_at_k=any_of_k,
        pass_all_k=all_of_k,
        reasons={status: dict(found.most_common()) for status, found in reasons.items()},
        figures=_summaries(table, columns, [name for name in METRICS if name != "pass_rate"]),
        metrics=_summaries(table, columns, sorted(columns.figures.keys() - METRICS.keys())),
        labels={name: dict(labels[name].most_common()) for name in sorted(labels)},
        tool_calls=dict(Counter(name for each in requests for name in each.trace.tool_calls).most_common()),
        spending=spending,
        cost_per_pass=cost_per_pass,
        by_model=spending_by(requests, spending, lambda request: request.model),
        by_role=spending_by(requests, spending, lambda request: request.role),
        system_prompts=tuple(sorted(frozenset().union(*prompts))),
        same_system_prompt=len(prompts) == 1 if prompts else None,
        cost=_mean_cost(table, columns, confidence),
        checks=check_counts(cells),
        failures=failure_groups(cells, tasks),
        tasks=len(tasks),
        tasks_hash=digest(sorted((task.id, task.hash) for task in tasks.values()))[:16],
    )


def estimate(table: Table, columns: Columns, metric: str, confidence: Confidence) -> Estimate | None:
    values = columns.values(metric)
    known = ~np.isnan(values)
    if not known.any():
        return None
    sample = table.layout(columns.tasks[known]).sample(values[known])
    here, general = (mean_interval(sample, table.scale(metric), scope, confidence) for scope in Scope)
    value = table.mean(columns.tasks, values)
    low, high, general_low, general_high = map(float, (here.low, here.high, general.low, general.high))
    return Estimate(
        value, min(low, value), max(high, value), Range(min(general_low, value), max(general_high, value))
    )


def _mean_cost(table: Table, columns: Columns, confidence: Confidence) -> Estimate | None:
    costs = columns.values("cost")[columns.done]
    if not (costs.any() and (costs >= 0).all()):
        return None
    layout = table.layout(columns.tasks[columns.done])
    here, general = (amount_interval(layout, costs, scope, confidence) for scope in Scope)
    beyond = Range(float(general.low), float(general.high))
    return Estimate(float(here.value), float(here.low), float(here.high), beyond)


def _repeats(table: Table, columns: Columns) -> tuple[dict[str, float], dict[str, float]]:
    values = columns.values("pass_rate")
    known = ~np.isnan(values)
    if not known.any():
        return {}, {}
    layout = table.layout(columns.tasks[known])
    passes, trials = layout.sums(values[known]), layout.sizes.astype(float)
    any_of_k, all_of_k = (
        {str(k): round(chance, 14) for k, chance in enumerate(curve(passes, trials).tolist(), 1)}
        for curve in (pass_at_k, pass_all_k)
    )
    return any_of_k, all_of_k


def _summaries(table: Table, columns: Columns, metrics: Sequence[str]) -> dict[str, Summary]:
    found = {}
    for metric in metrics:
        values = columns.recorded(metric)[columns.done]
        known = np.sort(values[~np.isnan(values)])
        if len(known):
            q1, median, q3 = np.interp((0.25, 0.5, 0.75), np.linspace(0, 1, len(known)), known).tolist()
            total = float(known.sum())
            found[metric] = Summary(
                table.mean(columns.tasks[columns.done], values) if table.uneven else total / len(known),
                median,
                q1,
                q3,
                total,
                len(known),
                len(values) - len(known),
            )
    return found


def _stated_spending(columns: Columns) -> Spending:
    """For cells with no ledger: an external table's, or those of an arm that called no model."""
    totals: dict[str, float | None] = {}
    for metric in ("cost", "tokens", "requests"):
        values = columns.recorded(metric)
        lacking = np.isnan(values[columns.done]).any() or np.isnan(values).all()
        totals[metric] = None if lacking else float(np.nansum(values))
    requests, tokens = (
        None if total is None else round(total) for total in (totals["requests"], totals["tokens"])
    )
    costs = columns.recorded("cost")
    unknown = int(np.isnan(costs[columns.done]).sum())
    return Spending(requests, totals["cost"], float(np.nansum(costs)), 0.0, unknown, tokens)
