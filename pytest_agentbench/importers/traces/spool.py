"""Groups values by a key, on disk, since the parts of a trace may lie anywhere in a large export."""

from __future__ import annotations

import pickle
import tempfile
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


def grouped(pairs: Iterable[tuple[K, V]]) -> Iterator[tuple[K, list[V]]]:
    """Yields each key with its values, in the order of first sight. Only keys and offsets stay in memory."""
    offsets: dict[K, list[int]] = defaultdict(list)
    with tempfile.TemporaryFile() as file:
        for key, value in pairs:
            offsets[key].append(file.tell())
            pickle.dump(value, file)
        for key, places in offsets.items():
            values = []
            for place in places:
                file.seek(place)
                values.append(pickle.load(file))
            yield key, values
