"""Paces the requests to one model over all cells: how many at once, and when to try again."""

from __future__ import annotations

import asyncio
import math
import random
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from pytest_agentbench.gateway.faults import Cause, Failure
from pytest_agentbench.suite.models import Model

FEWEST_ATTEMPTS = 3
MOST_BILLED = 5
"""Failed attempts of one request that may cost money. To give up sooner loses all that its cell has spent."""
FIRST_PAUSE = 0.5
_LONGEST_BACKOFF = 30.0
_LONGEST_HINT = 60.0
"""Obeyed even where `retry_for` is shorter."""
_NEVER_REACHED_SECONDS = 10.0
"""An address that has never answered is more likely wrong than down."""
_SPARE_SECONDS = 2.0


@dataclass(slots=True)
class Retries:
    """Of one request."""

    count: int = 0
    billed: int = 0
    since: float = field(default=math.inf)


class Limiter:
    """Lives on the gateway's event loop."""

    def __init__(self, model: Model) -> None:
        self._retry_for = model.retry_for
        self._most = self._limit = float(model.concurrency or math.inf)
        self._active = self._queued = self._rounds = 0
        self._order, self._freed = asyncio.Lock(), asyncio.Event()
        self._resume_at = self._paused_at = self._busy_at = -math.inf
        self._failing_since = math.inf
        self._has_answered = False
        self._trouble = ""
        self.cells: set[object] = set()
        """Those that have been let in and have not ended."""

    @property
    def obstacle(self) -> str:
        """What a request that has no slot is waiting for."""
        if time.monotonic() < self._resume_at:
            return self._trouble
        cause = "its concurrency" if self._limit == self._most else "its rate limit"
        return f"a free slot ({cause} allows {int(min(self._limit, 10**6))} at once)"

    def has_room(self) -> bool:
        """Whether a cell may start: each has a slot, or those that run have left one spare for a while."""
        now = time.monotonic()
        if self._queued or now < self._resume_at:
            return False
        is_spare = self._active + 1 <= self._limit and now - self._busy_at > _SPARE_SECONDS
        return len(self.cells) + 1 <= self._limit or is_spare

    def let_in(self, cell: object) -> None:
        self.cells.add(cell)
        self._busy_at = time.monotonic()

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        self._queued += 1
        try:
            async with self._order:
                while (pause := self._resume_at - time.monotonic()) > 0 or self._active + 1 > self._limit:
                    self._freed.clear()
                    await (asyncio.sleep(pause) if pause > 0 else self._freed.wait())
        finally:
            self._queued -= 1
        self._active += 1
        try:
            yield
        finally:
            if self._active + 1 > self._limit:
                self._busy_at = time.monotonic()
            self._active -= 1
            self._freed.set()

    def note_answer(self) -> None:
        self._has_answered, self._failing_since, self._rounds = True, math.inf, 0
        self._limit = min(self._limit + 1 / self._limit, self._most)

    def pause_after(self, failure: Failure, retries: Retries, sent_at: float) -> float | None:
        """Seconds until the request's next attempt, or None if there is to be none. Call it inside the slot."""
        now = time.monotonic()
        self._has_answered |= failure.cause is not Cause.UNREACHABLE
        self._failing_since = min(self._failing_since, now)
        retries.since = min(retries.since, self._failing_since)
        window = self._retry_for if self._has_answered else min(self._retry_for, _NEVER_REACHED_SECONDS)
        hint = failure.retry_after or 0
        if retries.billed >= MOST_BILLED or hint > max(window, _LONGEST_HINT):
            return None
        # Jitter keeps requests that were refused together from coming back together.
        pause = max(hint, _backoff(retries.count)) * random.uniform(1, 1.25)
        if now + pause - retries.since > window:
            return pause if retries.count + 1 < FEWEST_ATTEMPTS else None
        # Requests that were already on their way tell nothing new.
        if failure.is_shared and sent_at > self._paused_at:
            if failure.cause is Cause.RATE_LIMIT:
                self._limit = max(min(self._limit, self._active) / 2, 1)
            self._paused_at, self._rounds = now, self._rounds + 1
            hint = max(hint, _backoff(self._rounds - 1))
        if failure.is_shared:
            self._resume_at, self._trouble = max(self._resume_at, now + hint), failure.summary
        return pause


def _backoff(failures: int) -> float:
    return min(FIRST_PAUSE * 2.0 ** min(failures, 30), _LONGEST_BACKOFF)
