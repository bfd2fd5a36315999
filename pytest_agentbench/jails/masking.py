"""Finds what must be covered up in a folder that a jail shows."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple


class Mask(NamedTuple):
    place: str
    is_folder: bool


def secret_places(hidden: Iterable[Path]) -> set[Path]:
    """The user's home is always one."""
    return {Path(os.path.realpath(path)) for path in (*hidden, Path.home())} - {Path("/")}


def masks(place: str, source: Path, secret: Collection[Path]) -> Iterator[Mask]:
    """The outermost secrets in `source`, as they lie in a jail that shows it at `place`."""
    real = Path(os.path.realpath(source))
    inside = {path for path in secret if path != real and path.is_relative_to(real)}
    for path in inside:
        if inside.isdisjoint(path.parents) and path.exists():
            yield Mask(str(place / path.relative_to(real)), path.is_dir())
