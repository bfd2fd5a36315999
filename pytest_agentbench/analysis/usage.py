"""What one cell used, from its requests. A figure that lacks any part is unknown, and is left out."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pytest_agentbench.store.records import NANO, CheckResult, Request, Status, status_of
from pytest_agentbench.store.results import CellResult

_PASSES = {Status.PASSED: 1.0, Status.FAILED: 0.0}
_NO_REQUESTS = dict.fromkeys(
    (
        "requests",
        "cost",
        "tokens",
        "input_tokens",
        "output_tokens",
        "cache_read_tokens",
        "cache_write_tokens",
    ),
    0,
)


def cell_figures(cell: CellResult) -> dict[str, float]:
    """Score, time, cost and counts by the names in `METRICS`, with the arm's own metrics beside them."""
    outcome = cell.outcome
    figures = {name: value for name, value in outcome.metrics.items() if math.isfinite(value)}
    if outcome.score is not None and math.isfinite(outcome.score):
        figures["score"] = outcome.score
    if outcome.seconds is not None:
        figures["seconds"] = outcome.seconds
    if outcome.unmetered:
        return figures
    if cell.requests:
        figures = {"waited_seconds": 0.0, "cut_replies": 0.0, **figures}
        _add_metered(figures, cell.requests)
    elif cell.attempt is not None:
        figures |= _NO_REQUESTS
    elif cell.stated_cost is not None:
        figures["cost"] = cell.stated_cost / NANO
    return figures


def all_figures(cell: CellResult) -> dict[str, float]:
    """The figures that findings and gates use. NaN is unknown.

    The arm's own metric wins over one of ours with the same name, unless that is a grade: no arm grades itself.
    """
    outcome, figures = cell.outcome, cell_figures(cell)
    if cell.requests:
        figures |= _last_attempt(cell)
    for name, value in outcome.metrics.items():
        if math.isfinite(value) and (name != "score" or outcome.score is None):
            figures[name] = value
    figures.pop("pass_rate", None)
    if outcome.status in _PASSES:
        figures["pass_rate"] = _PASSES[outcome.status]
    if passes := [check.passed for check in outcome.checks if check.required]:
        figures["checks_passed"] = sum(passes) / len(passes)
    return figures


def was_graded(check: CheckResult) -> bool:
    """Returns whether the check passed or failed. One that could not run did neither."""
    return check.passed or status_of(check.reason or "check_failed") is Status.FAILED


def has_unseen_cost(cell: CellResult) -> bool:
    """Returns whether the cell may have spent past the gateway, and did not say how much."""
    return cell.outcome.unmetered and "cost" not in cell.outcome.metrics


def may_have_spent(cell: CellResult) -> bool:
    """Returns whether the cell could reach a model past the gateway, and did not say that it spent nothing."""
    return cell.outcome.unmetered and cell.outcome.metrics.get("cost") != 0


def was_answered(request: Request) -> bool:
    """False for a request that was refused or never arrived: it has no usage because it used nothing."""
    trace = request.trace
    if trace.tokens.input is not None or request.state != "settled":
        return True
    return not trace.lost and (trace.error is None if trace.status is None else trace.status < 400)


def _add_metered(figures: dict[str, float], requests: Sequence[Request]) -> None:
    cost: int | None = 0
    counted = True
    uncached = output = read = written = retries = tool_calls = kept = 0
    for request in requests:
        trace = request.trace
        retries += trace.retry > 0
        if trace.lost:
            continue
        kept += 1
        tool_calls += len(trace.tool_calls)
        tokens = trace.tokens
        if tokens.input is None and not was_answered(request):
            continue
        cost = None if cost is None or request.cost is None else cost + request.cost
        if tokens.input is None or tokens.output is None:
            counted = False
            continue
        uncached += tokens.input
        output += tokens.output
        read += tokens.cache_read or 0
        written += tokens.cache_write or 0
    figures["requests"], figures["retries"], figures["tool_calls"] = kept, retries, tool_calls
    if cost is not None:
        figures["cost"] = cost / NANO
    if counted:
        figures["tokens"] = uncached + output + read + written
        figures["input_tokens"], figures["output_tokens"] = uncached, output
        figures["cache_read_tokens"], figures["cache_write_tokens"] = read, written


def _last_attempt(cell: CellResult) -> dict[str, float]:
    """Figures that describe one conversation, so that earlier attempts must not mix in."""
    waited, busy_until = 0.0, -math.inf
    firsts: list[float] = []
    inputs: list[float] = []
    for request in cell.requests:
        trace, tokens = request.trace, request.trace.tokens
        if request.attempt != cell.attempt or trace.lost:
            continue
        # Requests that overlap are not counted twice. NaN carries an unknown part into its sum.
        seconds = math.nan if trace.seconds is None else trace.seconds
        waited += seconds - min(max(busy_until - request.started, 0), seconds)
        busy_until = max(busy_until, request.started + seconds)
        if trace.first_content_seconds is not None:
            firsts.append(trace.first_content_seconds)
        if tokens.input is not None:
            inputs.append(tokens.input + (tokens.cache_read or 0) + (tokens.cache_write or 0))
        elif was_answered(request):
            inputs.append(math.nan)
    figures = {"model_seconds": waited}
    if cell.outcome.seconds is not None and not math.isnan(waited):
        figures["other_seconds"] = max(cell.outcome.seconds - waited, 0)
    if firsts:
        figures["first_content_seconds"] = sum(firsts) / len(firsts)
    if inputs and inputs[-1]:
        figures["input_amplification"] = sum(inputs) / inputs[-1]
    return figures
