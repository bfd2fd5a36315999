"""The order of cells: randomized blocks, trial by trial.

A cell's place comes from a hash, not from a shuffle, so choosing fewer tasks or adding an arm moves nothing else.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

from pytest_agentbench.store.records import CellKey

DEFAULT_SEED = 0
Block = tuple[str, str, int]


def block_of(key: CellKey) -> Block:
    return key.suite, key.task, key.trial


def _draw(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(ascii(parts).encode(), digest_size=8).digest())


def cell_seed(seed: int, key: CellKey) -> int:
    """Fits a signed 32-bit integer, which every provider and library takes."""
    return _draw("seed", seed, *block_of(key)) % 2**31


def ordered(keys: Iterable[CellKey], seed: int) -> list[CellKey]:
    return sorted(
        keys, key=lambda key: (key.trial, key.suite, _draw(seed, *block_of(key)), _draw(seed, *key))
    )


def shard_of(schedule: Iterable[CellKey], shard: tuple[int, int]) -> list[CellKey]:
    """Assigns whole blocks to the shards in turn."""
    index, shards = shard
    numbers: dict[Block, int] = {}
    return [key for key in schedule if numbers.setdefault(block_of(key), len(numbers)) % shards == index - 1]
