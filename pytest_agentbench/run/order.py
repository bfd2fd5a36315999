"""The order of cells: randomized blocks, trial by trial.

A cell's place comes from a hash, not from a shuffle, so choosing fewer tasks or adding an arm moves nothing else.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable

from pytest_agentbench.store.records import CellKey, Schedule

DEFAULT_SEED = 0
Block = tuple[str, str, int]


def block_of(key: CellKey) -> Block:
    return key.suite, key.task, key.trial


def _draw(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(ascii(parts).encode(), digest_size=8).digest())


def cell_seed(seed: int, key: CellKey, schedule: Schedule | None = None) -> int:
    """Fits a signed 32-bit integer, which every provider and library takes. Cells that make no pair share none."""
    apart = (
        (schedule.generation, key.arm * schedule.uneven)
        if schedule and (schedule.generation or schedule.uneven)
        else ()
    )
    return _draw("seed", seed, *block_of(key), *apart) % 2**31


def ordered(keys: Iterable[CellKey], seed: int) -> list[CellKey]:
    return sorted(
        keys, key=lambda key: (key.trial, key.suite, _draw(seed, *block_of(key)), _draw(seed, *key))
    )


def in_turns(keys: Iterable[CellKey], seed: int) -> list[CellKey]:
    """Orders one step's cells. Each pair's are counted from 1, so that the arms take turns whatever their trials."""
    counts: Counter[tuple[object, ...]] = Counter()
    places = {}
    for key in sorted(keys):
        counts[key[:3]] += 1
        places[key] = (counts[key[:3]], _draw(seed, key.suite, key.task, counts[key[:3]]), _draw(seed, *key))
    return sorted(places, key=places.__getitem__)


def shard_of(schedule: Iterable[CellKey], shard: tuple[int, int]) -> list[CellKey]:
    """Assigns whole blocks to the shards in turn."""
    index, shards = shard
    numbers: dict[Block, int] = {}
    return [key for key in schedule if numbers.setdefault(block_of(key), len(numbers)) % shards == index - 1]
