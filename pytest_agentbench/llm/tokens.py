"""What a request used."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Tokens:
    """Counts by price class. `input` leaves out cached tokens; `output` includes `reasoning`."""

    input: int | None = None
    output: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    cache_write_1h: int | None = None
    """The part of `cache_write` that is kept for an hour."""
    reasoning: int | None = None
    cache_write_12h: int | None = None
    """The part of `cache_write` that OpenAI keeps for twelve hours, at twice the rate."""

    @property
    def total(self) -> int | None:
        """None unless both input and output were counted."""
        if self.input is None or self.output is None:
            return None
        return self.input + self.output + (self.cache_read or 0) + (self.cache_write or 0)
