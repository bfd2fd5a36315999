"""Whether a model call is tried again, and when."""

from __future__ import annotations

from pytest_agentbench.gateway.budget import OutputLimit
from pytest_agentbench.gateway.faults import FATAL, Cause
from pytest_agentbench.gateway.limiter import Limiter, Retries
from pytest_agentbench.gateway.model_call import ModelCall
from pytest_agentbench.gateway.transfer import Transfer


def pause_after(
    call: ModelCall, transfer: Transfer, limit: OutputLimit, limiter: Limiter, retries: Retries
) -> float | None:
    """Returns the seconds until the next try, or None if this one was the last."""
    failure, route = transfer.failure, call.route
    if failure is None:
        limiter.note_answer()
        if call.request.highest_output and call.request.is_models_maximum:
            call.budget.note_maximum(route, call.request.highest_output)
        if call.client.has_content or not call.budget.raise_limit(route, limit, transfer.reader):
            return None
        call.span.sent, call.span.obstacle = None, lambda: "a reply with a higher output limit"
        return 0
    if problem := FATAL.get(failure.cause):
        call.budget.stop(f"The provider of '{route.name}' {problem} ({failure.detail}).")
    if failure.reason is None:
        return None
    lowered = call.budget.lower_limit(route, call.request, limit, failure)
    if failure.cause is Cause.CONTEXT and not lowered:
        return None
    call.span.sent, call.span.obstacle, call.span.reason = (
        None,
        lambda: failure.summary,
        failure.reason,
    )
    if lowered:
        call.request.is_models_maximum &= failure.cause is not Cause.CONTEXT
        return 0
    if not failure.retryable:
        return None
    retries.billed += not transfer.is_free
    pause = limiter.pause_after(failure, retries, transfer.started)
    if transfer.reader.has_content:
        call.note_broken_stream()
    return None if call.client.has_content else pause
