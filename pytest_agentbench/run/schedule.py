"""The order of cells: randomized blocks, trial by trial.

A cell's place comes from a hash, not from a shuffle, so choosing fewer tasks or adding an arm moves nothing else.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping

from pytest_agentbench.store.records import CellKey, Schedule, Slot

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


def sampled(tasks: Iterable[str], seed: int) -> list[str]:
    return sorted(tasks, key=lambda task: _draw("sample", seed, task))


def ordered(keys: Iterable[CellKey], seed: int) -> list[CellKey]:
    return sorted(
        keys, key=lambda key: (key.trial, key.suite, _draw(seed, *block_of(key)), _draw(seed, *key))
    )


def by_step(slots: Mapping[CellKey, Slot], seed: int) -> list[CellKey]:
    """Within a step, each pair's cells are counted from 1, so that the arms still take turns."""
    counts: Counter[tuple[object, ...]] = Counter()
    places = {}
    for key in sorted(slots):
        group = (*key[:3], step := -1 if slots[key].reused_from else slots[key].step)
        counts[group] += 1
        block = (key.suite, key.task, counts[group] + max(step - 2, 0))  # The trial, in a fixed schedule.
        places[key] = (step, counts[group], key.suite, _draw(seed, *block), _draw(seed, *key))
    return sorted(places, key=places.__getitem__)


def shard_of(schedule: Iterable[CellKey], shard: tuple[int, int]) -> list[CellKey]:
    """Assigns whole blocks to the shards in turn."""
    index, shards = shard
    numbers: dict[Block, int] = {}
    return [key for key in schedule if numbers.setdefault(block_of(key), len(numbers)) % shards == index - 1]
