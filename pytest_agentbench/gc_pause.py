"""Holds Python's garbage collector off while many lasting objects are made."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_paused() -> Iterator[None]:
    """It would search them again and again, and find nothing to free."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def gc_frozen() -> Iterator[None]:
    """As `gc_paused`, for objects that last as long as the session. No later collection looks at them."""
    with gc_paused():
        yield
        gc.freeze()


def gc_thaw() -> None:
    """Frees what an earlier session in this process has frozen."""
    if gc.get_freeze_count():
        gc.unfreeze()
        gc.collect()
