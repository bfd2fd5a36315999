"""Whether a run has been told to start no more cells, and why it was cut short."""

from __future__ import annotations

from pytest_agentbench.store.records import Outcome

_NO_MONEY = "the budget ran out"


class Halt:
    """It takes no lock, since the gateway calls it while others wait for the gateway."""

    def __init__(self) -> None:
        self.outcome: Outcome | None = None
        """What each cell gets that would begin now."""
        self.reason: str | None = None

    def stop(self, why: str, reason: str = "stopped") -> None:
        if self.outcome is None:
            self.outcome, self.reason = Outcome.of(reason, why), why

    def lift_breaker(self) -> None:
        """Lets cells of other arms begin after those of one have reached no model."""
        if self.outcome and self.outcome.reason == "breaker":
            self.outcome = self.reason = None

    def no_money(self, detail: str = "") -> Outcome:
        """Notes that a cell could not be paid for. A cheaper one may still begin."""
        if self.reason in (None, _NO_MONEY):
            self.reason = f"{_NO_MONEY}: {detail}" if detail else _NO_MONEY
        return Outcome.of("budget", _NO_MONEY)

    def unwritable(self, error: Exception) -> Outcome:
        why = f"the journal could not be written ({error}). Make room, then pass --resume"
        self.stop(why)
        return Outcome.of("stopped", why)
