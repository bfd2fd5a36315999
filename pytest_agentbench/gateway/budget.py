"""Fits each request under the caps: chooses its output limit, and reserves the most that it can then cost."""

from __future__ import annotations

import asyncio
import math
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto

from pytest_agentbench.gateway import prices
from pytest_agentbench.gateway.bounds import BoundedRequest
from pytest_agentbench.gateway.faults import Cause, Failure
from pytest_agentbench.gateway.routes import FIRST_OUTPUT, LARGEST_OUTPUT, Route, reservation_for
from pytest_agentbench.gateway.session import Session
from pytest_agentbench.gateway.waits import Span
from pytest_agentbench.llm.apis.request import Output, Refusal
from pytest_agentbench.llm.apis.response import ResponseReader
from pytest_agentbench.store.ledger import BudgetLedger, Reservation, Room
from pytest_agentbench.store.records import Trace

LEAST_OUTPUT = 1024
"""With a lower limit of ours it is not sent, since its reply would most likely be paid for and lost."""
_SHARES = 50
"""A reply that breaks off holds all of its reservation. So at first, output gets one such share of the money left."""
_ORDINARY_SHARE, _ORDINARY_INPUT = 0.1, 8192
"""If a request that needs no more of a cap than this, or has no more input, does not fit, the money has run out."""
_MOST_RESERVED = 10**18  # SQLite's integers end soon after.
_ABOUT_THE_LIMIT = re.compile(
    r"max_?\w*tokens|(output|completion) tokens|in the (completion|output)|request too large", re.I
)


class SetBy(Enum):
    REQUEST = auto()
    """Or the suite."""
    MODEL = auto()
    """The API needs a limit, or the provider has refused a higher one."""
    CELL = auto()
    REPLIES = auto()
    """Ours, from the model's replies so far. What is cut at it is asked for again with a higher one."""
    BUDGET = auto()


@dataclass(frozen=True, slots=True)
class OutputLimit:
    tokens: int | None
    set_by: SetBy


class Budget:
    """Lives on the gateway's event loop."""

    def __init__(self, ledger: BudgetLedger, on_stop: Callable[[str], None]) -> None:
        self._ledger = ledger
        self._on_stop = on_stop
        self.stopped: str | None = None
        self.is_short = False
        """Whether a request is waiting for others to settle."""
        self._order, self._changed = asyncio.Lock(), asyncio.Event()
        self._spent: set[str | None] = set()
        """The models whose caps are used up, and None for the run's."""
        self._longest = Counter(ledger.longest_replies())
        self._maxima: dict[str, int] = {}

    def out_of_money(self, names: Iterable[str]) -> bool:
        return not self._spent.isdisjoint((None, *names))

    def stop(self, sentence: str) -> None:
        if self.stopped is None:
            self.stopped = sentence
            self._changed.set()
            self._on_stop(sentence)

    async def reserve(
        self,
        session: Session,
        role: str,
        request: BoundedRequest,
        trace: Trace,
        span: Span,
        count: Callable[[], Awaitable[None]],
    ) -> tuple[Reservation, OutputLimit]:
        """`count` tightens the request's bound on its input, if the provider can count it."""
        route, payer = session.grant.routes[role], session.payer(role)
        room = self._ledger.room(payer)
        if route.price is None and (room or session.grant.budget is not None):
            self.stop(f"Model '{route.name}' has no known price, so no budget can hold. Give it a price.")
        if room and self._cost(route, request, 0) > room.at_best * _ORDINARY_SHARE:
            await count()
        span.obstacle, span.reason = (
            lambda: "the budget, until other requests settle",
            "provider",
        )
        async with self._order:
            while True:
                if self.stopped is not None:
                    raise session.refuse("stopped", self.stopped)
                session.check_limits()
                if session.revoked or span.gone():
                    raise Refusal("the request was given up before it was sent.", 499)
                if limit := self._fitted(session, route, request, self._ledger.room(payer)):
                    break
                self._changed.clear()
                self.is_short = True
                try:
                    await self._changed.wait()
                finally:
                    self.is_short = False
        if (amount := self._cost(route, request, limit.tokens)) > _MOST_RESERVED:
            raise Refusal("the request allows more output than any model gives. Lower its limit.")
        reservation = self._ledger.reserve(payer, amount, trace, durable=route.paid)
        assert reservation is not None
        return reservation, limit

    def settle(self, reservation: Reservation, cost: int | None, trace: Trace) -> None:
        self._ledger.settle(reservation, cost, trace)
        self._note_length(reservation.payer.model, trace.tokens.output or 0)
        self._changed.set()

    def hold(self, reservation: Reservation, trace: Trace) -> None:
        self._ledger.hold(reservation, trace)
        self._changed.set()

    def write_off(self, attempt: int) -> None:
        self._ledger.write_off(attempt)

    def raise_limit(self, route: Route, limit: OutputLimit, reader: ResponseReader) -> bool:
        """Returns whether the reply was cut at a limit that we had learnt. If so, the next is four times as high."""
        if limit.set_by is not SetBy.REPLIES or limit.tokens is None or not reader.cut_off:
            return False
        # A reply that ends far short of it has met the model's own maximum, or the end of its context.
        if (reader.tokens.output or limit.tokens) < 0.9 * limit.tokens:
            return False
        self._note_length(route.name, 2 * limit.tokens)
        return True

    def _note_length(self, model: str, tokens: int) -> None:
        self._longest[model] = max(self._longest[model], tokens)

    def lower_limit(
        self, route: Route, request: BoundedRequest, limit: OutputLimit, failure: Failure
    ) -> bool:
        """Whether the provider has refused a limit of ours as too high, so that a lower one is worth a try."""
        if (
            limit.tokens is None
            or request.output_limit is not None
            or not _ABOUT_THE_LIMIT.search(failure.detail)
        ):
            return False
        if failure.cause not in (Cause.BAD_REQUEST, Cause.CONTEXT) and "too large" not in failure.detail:
            return False
        # The model's maximum is most likely among the message's numbers. Halving gets past the others.
        named = [int(digits.replace(",", "")) for digits in re.findall(r"\d[\d,]{0,11}", failure.detail)]
        lower = max([limit.tokens // 2, *(n for n in named if n < limit.tokens)])
        if lower < max(LEAST_OUTPUT // 4, request.least_output):
            return False
        request.highest_output = lower
        return True

    def note_maximum(self, route: Route, tokens: int) -> None:
        self._maxima[route.name] = tokens

    def _fitted(
        self, session: Session, route: Route, request: BoundedRequest, room: Room | None
    ) -> OutputLimit | None:
        """None if it must wait."""
        limit = self._wanted(session, route, request, room)
        if room is None or self._cost(route, request, limit.tokens) <= room.now:
            return limit
        least = limit.tokens
        if request.output is Output.REPLY:
            least = min(limit.tokens or LEAST_OUTPUT, max(LEAST_OUTPUT, request.least_output))
        if (amount := self._cost(route, request, least)) > room.at_best:
            if amount <= room.cap * _ORDINARY_SHARE or request.input_tokens <= _ORDINARY_INPUT:
                self._spent.add(route.name if room.scope == "model" else None)
            raise session.refuse(
                "budget",
                f"a request to '{route.name}' could cost {prices.shown(amount)}, and the {room.scope}'s"
                f" budget of {prices.shown(room.cap)} has {prices.shown(room.at_best)} left.",
            )
        if room.now < room.at_best:
            return None
        return OutputLimit(max(self._affordable(route, request, room.now), least or 0), SetBy.BUDGET)

    def _wanted(
        self, session: Session, route: Route, request: BoundedRequest, room: Room | None
    ) -> OutputLimit:
        if request.output is not Output.REPLY:
            return OutputLimit(None, SetBy.REQUEST)
        limit = OutputLimit(request.output_limit, SetBy.REQUEST)
        highest = self._highest(route, request)
        room = room if self._cost(route, request, highest) else None
        if limit.tokens is None and (room or request.needs_limit or request.highest_output):
            limit = OutputLimit(highest, SetBy.MODEL)
        is_the_suites = route.forced_output or route.model.max_output
        if (
            room
            and limit.tokens
            and not (is_the_suites and self._cost(route, request, limit.tokens) <= room.at_best)
        ):
            # The more a cell has spent, the more it would cost to run it again.
            money = max(room.at_best // _SHARES, min(session.spent, room.at_best // 4))
            share = self._affordable(route, request, self._cost(route, request, 0) + money)
            learnt = max(
                min(share, FIRST_OUTPUT),
                LEAST_OUTPUT,
                2 * self._longest[route.name],
                2 * request.least_output,
            )
            if learnt < limit.tokens:
                limit = OutputLimit(learnt, SetBy.REPLIES)
        if route.price and session.left is not None and (rate := prices.lowest_output_rate(route.price)):
            # A reply that reaches this limit has used up the cell's budget, whatever its input cost.
            tokens = max(math.ceil(session.left / rate), request.least_output)
            if tokens < (highest if limit.tokens is None else limit.tokens):
                return replace(limit, tokens=tokens, set_by=SetBy.CELL)
        return limit

    def _highest(self, route: Route, request: BoundedRequest) -> int:
        return request.highest_output or self._maxima.get(route.name) or route.most_output or LARGEST_OUTPUT

    def _cost(self, route: Route, request: BoundedRequest, limit: int | None) -> int:
        if limit is None:
            unknown = (
                max(route.context_window, LARGEST_OUTPUT)
                if request.output is Output.REPLY
                else LARGEST_OUTPUT
            )
            limit = self._maxima.get(route.name) or route.most_output or unknown
        return reservation_for(
            route,
            request.input_tokens,
            request.output_tokens(limit),
            request.provider_calls,
            writes_for_12h=request.writes_for_12h,
        )

    def _affordable(self, route: Route, request: BoundedRequest, amount: int) -> int:
        fixed, most = self._cost(route, request, 0), 8 * LARGEST_OUTPUT
        added = self._cost(route, request, most) - fixed
        # A little less, for the rounding of each cost.
        return max(min((amount - fixed - 10) * most // added, most), 0) if added else most * (amount >= fixed)
