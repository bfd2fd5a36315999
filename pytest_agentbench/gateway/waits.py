"""How long the gateway has kept one cell's agent waiting."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from pytest_agentbench.store.records import Fault

_SHORTEST_WAIT = 0.02
"""Less than this is the gateway's own work."""
_LONG_ENOUGH_TO_GIVE_UP = 0.5


@dataclass(eq=False, slots=True)
class Span:
    """One request. It is a wait up to the attempt that succeeds."""

    gone: Callable[[], bool]
    """Whether the agent has hung up."""
    began: float = field(default_factory=time.monotonic)
    sent: float | None = None
    """When the attempt that is under way left. None between attempts."""
    last_byte: float = 0
    obstacle: Callable[[], str] = lambda: "the gateway"
    reason: str = "provider"
    """The cell's outcome, should the agent give up."""

    def waited_until(self, now: float) -> float:
        return now if self.sent is None else self.sent


class WaitLog:
    """Time in which another of the cell's requests is being served is no wait."""

    def __init__(self) -> None:
        self._open: set[Span] = set()
        self._waits: list[tuple[float, float]] = []
        self._served: list[tuple[float, float]] = []
        self._earlier = 0.0
        self._last_reply = -math.inf
        self._given_up: Fault | None = None

    def begin(self, span: Span) -> None:
        self._open.add(span)

    def end(self, span: Span, *, delivered: bool) -> None:
        if span not in self._open:
            return
        now = time.monotonic()
        self._open.remove(span)
        if delivered:
            self._last_reply, self._given_up = now, None
        elif span.gone():
            self._given_up = self._unserved(span, now) or self._given_up
        self._add(span, now, self._waits, self._served)
        if not self._open:
            self._earlier += _outside(self._waits, self._served)
            self._waits, self._served = [], []

    def seconds(self) -> float:
        for span in [span for span in self._open if span.sent is None and span.gone()]:
            self.end(span, delivered=False)
        now, waits, served = time.monotonic(), list(self._waits), list(self._served)
        for span in self._open:
            self._add(span, now, waits, served)
        return self._earlier + _outside(waits, served)

    def silence(self) -> float:
        """The longest that an attempt under way has gone without a byte. It may yet turn out to be a stall."""
        now = time.monotonic()
        return max((now - span.last_byte for span in self._open if span.sent and not span.gone()), default=0)

    def unserved(self) -> Fault | None:
        """Why the agent is without a reply that we have held up, if it has had no other since."""
        now = time.monotonic()
        return next(filter(None, (self._unserved(span, now) for span in self._open)), self._given_up)

    def _unserved(self, span: Span, now: float) -> Fault | None:
        waited = span.waited_until(now) - span.began
        if waited < _LONG_ENOUGH_TO_GIVE_UP or self._last_reply > span.began:
            return None
        return Fault(
            span.reason,
            f"the agent gave up on a request that had waited {waited:.1f} s for {span.obstacle()}",
        )

    def _add(
        self, span: Span, now: float, waits: list[tuple[float, float]], served: list[tuple[float, float]]
    ) -> None:
        if (until := span.waited_until(now)) - span.began >= _SHORTEST_WAIT:
            waits.append((span.began, until))
        served.append((until, now))


def _outside(waits: list[tuple[float, float]], served: list[tuple[float, float]]) -> float:
    return _length([*waits, *served]) - _length(served) if waits else 0


def _length(spans: Iterable[tuple[float, float]]) -> float:
    total, reached = 0.0, -math.inf
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total
