"""Fits each request under the caps: chooses its output limit, and reserves the most that it can then cost."""

from __future__ import annotations

import asyncio
import math
import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto

from pytest_agentbench.gateway import prices
from pytest_agentbench.gateway.bounds import BoundedRequest
from pytest_agentbench.gateway.faults import Cause, Failure
from pytest_agentbench.gateway.routes import LARGEST_OUTPUT, Route
from pytest_agentbench.gateway.session import Session
from pytest_agentbench.gateway.waits import Span
from pytest_agentbench.llm.apis.request import Output, Refusal
from pytest_agentbench.store.ledger import BudgetLedger, Reservation, Room
from pytest_agentbench.store.records import Trace

AMPLE_OUTPUT = 64_000
"""A request waits for others to settle sooner than go with a lower limit of ours."""
LEAST_OUTPUT = 1024
"""With a lower limit of ours it is not sent, since its reply would most likely be paid for and lost."""
_LEAST_SHARES = 8
"""A request goes with no limit only if this many such requests would fit."""
_ENOUGH_OUTPUT = 8192
"""A limit of ours is not set lower than this to keep money back."""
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
        self.cells = 0
        """How many share the money."""
        self.is_short = False
        """Whether a request is waiting for others to settle."""
        self._order, self._changed = asyncio.Lock(), asyncio.Event()
        self._spent: set[str | None] = set()
        """The models whose caps are used up, and None for the run's."""
        self._holds = 0
        self._maxima: dict[str, int] = {}
        self._surcharges: dict[str, float] = {}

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
            lambda: "the budget, until other requests settle (with a max_output, more go at once)",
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
        self._changed.set()

    def hold(self, reservation: Reservation, trace: Trace) -> None:
        self._ledger.hold(reservation, trace)
        self._holds += 1
        self._changed.set()

    def note_surcharge(self, route: Route, factor: float) -> None:
        """The account is served at a dearer rate than the standard, so later reservations allow for it."""
        self._surcharges[route.name] = max(self._surcharges.get(route.name, 1), factor)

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
        affordable = self._affordable(route, request, room.now) if request.output is Output.REPLY else 0
        if room.now < room.at_best and (
            affordable < max(AMPLE_OUTPUT, request.least_output) or limit.set_by is SetBy.REQUEST
        ):
            return None
        return OutputLimit(
            max(min(affordable, self._prudent(route, request, room)), least or 0), SetBy.BUDGET
        )

    def _wanted(
        self, session: Session, route: Route, request: BoundedRequest, room: Room | None
    ) -> OutputLimit:
        if request.output is not Output.REPLY:
            return OutputLimit(None, SetBy.REQUEST)
        limit = OutputLimit(request.output_limit, SetBy.REQUEST)
        highest = self._highest(route, request)
        if limit.tokens is None:
            if request.needs_limit or request.highest_output:
                limit = OutputLimit(highest, SetBy.MODEL)
            share = room and room.at_best // max(_LEAST_SHARES, 2 * self.cells)
            if room and self._cost(route, request, limit.tokens) > (share or 0):
                fair = max(AMPLE_OUTPUT, self._affordable(route, request, room.at_best // max(self.cells, 1)))
                fair = min(fair, self._prudent(route, request, room))
                limit = (
                    OutputLimit(highest, SetBy.MODEL) if highest <= fair else OutputLimit(fair, SetBy.BUDGET)
                )
        if route.price and session.left is not None and (rate := prices.lowest_output_rate(route.price)):
            # A reply that reaches this limit has used up the cell's budget, whatever its input cost.
            tokens = max(math.ceil(session.left / rate), request.least_output)
            if tokens < (highest if limit.tokens is None else limit.tokens):
                return replace(limit, tokens=tokens, set_by=SetBy.CELL)
        return limit

    def _prudent(self, route: Route, request: BoundedRequest, room: Room) -> int:
        """A reply that breaks off keeps all of its reservation. So none gets over half, and less once that happens."""
        share = room.at_best // 2 ** min(1 + 2 * self._holds, 5)
        return max(self._affordable(route, request, share), _ENOUGH_OUTPUT, request.least_output)

    def _highest(self, route: Route, request: BoundedRequest) -> int:
        return request.highest_output or self._maxima.get(route.name) or route.most_output or LARGEST_OUTPUT

    def _cost(self, route: Route, request: BoundedRequest, limit: int | None) -> int:
        if route.price is None:
            return 0
        if limit is None:
            unknown = (
                max(route.context_window, LARGEST_OUTPUT)
                if request.output is Output.REPLY
                else LARGEST_OUTPUT
            )
            limit = self._maxima.get(route.name) or route.most_output or unknown
        amount = prices.worst_case(
            route.price, request.input_tokens, request.output_tokens(limit), request.provider_calls
        )
        return math.ceil(amount * factor) if (factor := self._surcharges.get(route.name)) else amount

    def _affordable(self, route: Route, request: BoundedRequest, amount: int) -> int:
        fixed, most = self._cost(route, request, 0), 8 * LARGEST_OUTPUT
        added = self._cost(route, request, most) - fixed
        # Less two, for the rounding of each cost.
        return max(min((amount - fixed - 2) * most // added, most), 0) if added else most * (amount >= fixed)
