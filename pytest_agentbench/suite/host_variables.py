"""The host's environment variables, which stay readable here while a Python arm is shown others."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

_originals: dict[str, str | None] = {}
_lock = threading.Lock()


def host_variable(name: str) -> str:
    """Returns the host's own value without surrounding space, or an empty text if there is none."""
    with _lock:
        return (_originals.get(name, os.environ.get(name)) or "").strip()


@contextmanager
def replaced_variables(values: Mapping[str, str | None]) -> Iterator[None]:
    """Sets these in `os.environ` for a while. A value of None removes its variable."""
    before = {name: os.environ.get(name) for name in values}
    outermost = before.keys() - _originals.keys()
    try:
        with _lock:
            _originals.update({name: before[name] for name in outermost})
            _set(values)
        yield
    finally:
        with _lock:
            _set(before)
            for name in outermost:
                del _originals[name]


def _set(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
