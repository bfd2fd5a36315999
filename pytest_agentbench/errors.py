"""The errors that we raise on purpose."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterable
from pathlib import Path

INCONCLUSIVE = 10
"""The exit code when nothing failed, and yet not all is known to hold."""


class AgentbenchError(Exception):
    """The root of our errors."""


class UserError(AgentbenchError):
    """A mistake that the user can mend. It is shown as `file:line: problem fix`, with no traceback."""

    def __init__(self, message: str, file: Path | str | None = None, line: int | None = None) -> None:
        place = "" if file is None else f"{shown_path(file)}:{line}: " if line else f"{shown_path(file)}: "
        super().__init__(place + message)
        self.file, self.problem = file, message


class Unavailable(AgentbenchError):
    """A key, program or download that a suite needs is not here. The message says how to get it."""


class CellFault(AgentbenchError):
    """Ends one cell, for a reason from the outcome table, such as `timeout`, or for one of your own.

    A reason of your own fails the cell if the agent raises it. From set-up or a check it is an `error`.
    """

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason = str(reason) or "agent_error"
        self.detail = str(detail)

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"


def shown_path(path: Path | str) -> str:
    """A path as the user would type it from here."""
    absolute, here = os.path.abspath(path), os.getcwd()
    if absolute == here:
        return "."
    below = os.path.join(here, "")
    return absolute.removeprefix(below) if absolute.startswith(below) else str(path)


def suggest(word: str, known: Iterable[str]) -> str:
    """The sentence that follows an unknown name: the nearest known one, or else all of them."""
    names = {name.casefold(): name for name in known}
    if nearest := difflib.get_close_matches(word.casefold(), names, n=1, cutoff=0.7):
        return f"Did you mean '{names[nearest[0]]}'?"
    listed = list(names.values())
    if not listed:
        return "None is defined."
    return f"Use one of: {', '.join(listed[:30])}{', ...' if len(listed) > 30 else ''}."
