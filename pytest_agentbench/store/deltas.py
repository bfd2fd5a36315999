"""Writes a text as pieces of earlier texts and what is new, so that a growing conversation is stored once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

Delta = list[str | list[int]]
"""Each part is new text, or the number of an earlier text with a start and an end in it."""

_PIECE_ENDS = ("},", "\\n", ". ")
_SHORTEST_COPY = 32
_MOST_KEPT = 32


@dataclass(frozen=True, slots=True)
class _Earlier:
    pieces: list[str]
    offsets: list[int]
    places: dict[str, int]
    """Where each piece first stands."""


class DeltaWriter:
    """Keeps the latest text of each conversation, since an agent may hold several at once."""

    def __init__(self) -> None:
        self._kept: dict[int, _Earlier] = {}
        self._count = 0

    def write(self, text: str) -> Delta:
        """Takes JSON, which holds no NUL."""
        marked = text
        for end in _PIECE_ENDS:
            marked = marked.replace(end, f"{end}\0")
        pieces = marked.split("\0")
        offsets = [0, *accumulate(map(len, pieces))]
        delta: Delta = []
        copied = Counter[int]()
        at = written = 0
        while at < len(pieces):
            length, number, start = max(
                (
                    (_shared(earlier.pieces, place, pieces, at), number, earlier.offsets[place])
                    for number, earlier in self._kept.items()
                    if (place := earlier.places.get(pieces[at])) is not None
                ),
                default=(0, 0, 0),
            )
            if (size := offsets[at + length] - offsets[at]) >= _SHORTEST_COPY:
                delta += [text[written : offsets[at]], [number, start, start + size]]
                copied[number] += size
                written = offsets[at + length]
            at += length or 1
        for number, size in copied.items():
            if size > 0.9 * self._kept[number].offsets[-1]:
                del self._kept[number]
        if len(self._kept) == _MOST_KEPT:
            del self._kept[min(self._kept)]
        places = dict(zip(reversed(pieces), range(len(pieces) - 1, -1, -1), strict=True))
        self._kept[self._count] = _Earlier(pieces, offsets, places)
        self._count += 1
        return [part for part in (*delta, text[written:]) if part]


def applied(delta: Delta, earlier: Sequence[str], most: int) -> str:
    """Returns the text. Raises `ValueError` if it would be longer than `most`."""
    if sum(len(part) if isinstance(part, str) else abs(part[2] - part[1]) for part in delta) > most:
        raise ValueError("the text is too long")
    return "".join(
        part if isinstance(part, str) else earlier[part[0]][max(part[1], 0) : max(part[2], 0)]
        for part in delta
    )


def _shared(old: list[str], old_start: int, new: list[str], new_start: int) -> int:
    """Returns how many pieces are equal from these places on. It compares in strides, which is far faster."""
    length, stride = 0, 1
    while stride:
        ahead = new[new_start + length : new_start + length + stride]
        if len(ahead) == stride and old[old_start + length : old_start + length + stride] == ahead:
            length, stride = length + stride, stride * 2
        else:
            stride //= 2
    return length
