"""What the `ledger` fixture gives to a test."""

from __future__ import annotations

from collections.abc import Callable

from pytest_agentbench.store.records import NANO, Request


class Ledger:
    """What this cell has used so far, as the gateway counted it."""

    def __init__(self, read: Callable[[], list[Request]]) -> None:
        self._read = read

    @property
    def requests(self) -> list[Request]:
        """Each attempt to reach a model, in order."""
        return self._read()

    @property
    def cost_usd(self) -> float:
        """A request whose cost is not known counts with its reservation, so this is never too low."""
        return sum(request.spent for request in self.requests) / NANO

    @property
    def tokens(self) -> int | None:
        """None if a provider did not say."""
        counts = [
            request.trace.tokens.total
            for request in self.requests
            if request.cost != 0 or request.trace.finished
        ]
        return None if None in counts else sum(count or 0 for count in counts)
