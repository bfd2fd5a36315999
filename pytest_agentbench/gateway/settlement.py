"""What one try of a model call leaves behind: a row of the ledger, a line of the log, and a recording."""

from __future__ import annotations

import time
from dataclasses import replace

from pytest_agentbench.gateway import prices
from pytest_agentbench.gateway.billing import bill_of
from pytest_agentbench.gateway.model_call import ModelCall
from pytest_agentbench.gateway.transfer import Transfer
from pytest_agentbench.store.ledger import Reservation
from pytest_agentbench.store.records import Trace


def settle(
    call: ModelCall,
    transfer: Transfer,
    reservation: Reservation,
    trace: Trace,
    error: str | None,
    retried: bool = False,
) -> None:
    """Turns the reservation into what the try cost, or holds it where that is unknown."""
    reader, route, failure = transfer.reader, call.route, transfer.failure
    seconds = time.monotonic() - transfer.started
    trace = replace(
        trace,
        served=reader.served and transfer.safe(reader.served, 200),
        status=transfer.status,
        tokens=reader.tokens,
        seconds=seconds,
        first_content_seconds=transfer.first_content,
        finish_reason=reader.finish_reason and transfer.safe(reader.finish_reason, 200),
        tool_calls=tuple(transfer.safe(each.name, 200) for each in reader.message().tool_calls),
        finished=transfer.was_read and reader.finished,
        error=error,
        lost=retried or (failure is not None and failure.reason not in (None, "context_limit")),
        cut_off=reader.cut_off and call.request.output_limit != 0,
        rate=transfer.safe(", ".join(f"{key}: {word}" for key, word in reader.rate.items()), 200) or None,
    )
    cost = None
    stated = reader.charge is not None and route.model.api == "openrouter"
    was_counted = trace.finished and (stated or reader.tokens.total is not None)
    if call.session.grant.replay:
        cost = 0
    elif was_counted:
        cost = bill_of(route, reader, seconds, call.session.grant.routes.values())
    elif transfer.is_free or (route.price and prices.is_free(route.price)):
        cost = 0
    if cost is None and not (was_counted and route.price is None):
        call.budget.hold(reservation, trace)
        return
    call.budget.settle(reservation, cost, trace)
    if not trace.lost:
        call.session.charge(cost or 0)
    if route.price and cost and cost > reservation.amount:
        call.budget.stop(
            f"A request to '{route.name}' cost {prices.shown(cost)}, which is above the"
            f" {prices.shown(reservation.amount)} reserved for it. Check the model's price and limits."
        )


def record(call: ModelCall, transfer: Transfer) -> None:
    """Records a reply, or a refusal that the request itself caused. A provider's trouble is not played again."""
    failure = transfer.failure
    is_whole = (
        failure.reason in (None, "context_limit") and transfer.was_read
        if failure
        else transfer.reader.finished
    )
    recording, said = call.session.recording, transfer.reader.message()
    body = transfer.received() if is_whole else None
    if transfer.status and body and (body := recording.without_split_secrets(call.target.api, body, said)):
        kind = transfer.headers.get("content-type", "")
        recording.add(call.route, call.target, call.asked, transfer.status, kind, body)


def log(call: ModelCall, transfer: Transfer, reservation: Reservation) -> None:
    message = transfer.reader.message()
    calls = (f"[{each.name}] {each.arguments_text}" for each in message.tool_calls)
    reply = {
        "status": transfer.status,
        "text": "\n".join(filter(None, (message.text, *calls))),
        "tool_calls": [each.name for each in message.tool_calls],
        "finish_reason": transfer.reader.finish_reason,
        "error": transfer.failure and transfer.failure.detail,
    }
    history = call.target.api.request.history
    call.session.log.append(reservation.id, call.role, call.request.sent, history, reply)
