"""Keeps the names of earlier releases working after a rename."""

from __future__ import annotations

from collections.abc import Mapping
from functools import wraps
from typing import Any


def accept_earlier_keyword(owner: type, method: str, **renamed: str) -> None:
    """Lets a method be called with `earlier=value` for each `earlier="today"`."""
    original = getattr(owner, method)

    @wraps(original)
    def call(*arguments: Any, **keywords: Any) -> Any:
        earlier = {today: keywords.pop(name) for name, today in renamed.items() if name in keywords}
        return original(*arguments, **keywords | earlier)

    setattr(owner, method, call)


def share_overrides(subclass: type, earlier_names: Mapping[str, str]) -> None:
    """Whichever of a method's two names the subclass overrides, both then mean that override."""
    for names in earlier_names.items():
        nearest = next(vars(kind) for kind in subclass.__mro__ if vars(kind).keys() & names)
        if len(given := nearest.keys() & names) == 1:
            method = nearest[given.pop()]
            for name in names:
                setattr(subclass, name, method)
