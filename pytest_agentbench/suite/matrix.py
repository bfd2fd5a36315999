"""An arm with a `matrix` stands for one arm for each combination of its factors' levels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from pytest_agentbench.suite.arms import KIND_KEYS, Arm, extend

MOST_ARMS = 256


def expand(arm: Arm) -> dict[str, Arm]:
    """By name. An arm with no matrix stands for itself."""
    if (size := math.prod(map(len, arm.matrix.values()))) > MOST_ARMS:
        raise arm.place.error(
            f"the matrix of '{arm.name}' makes {size:,} arms, and the limit is {MOST_ARMS}. Drop some levels."
        )
    arms: dict[str, Arm] = {}
    for labels in itertools.product(*arm.matrix.values()):
        name, factors = "-".join((arm.name, *labels)), dict(zip(arm.matrix, labels, strict=True))
        made = arm.model_copy(update={"matrix": {}})
        for factor, label in factors.items():
            made = extend(made, arm.matrix[factor][label], name, arm.place)
        if "," in name:
            raise arm.place.error(f"--arms could not name '{name}'. Choose a name with no comma.")
        if name in arms:
            raise arm.place.error(f"the matrix makes two arms named '{name}'. Rename a level.")
        if all(getattr(made, key) is None for key in KIND_KEYS):
            raise arm.place.error(
                f"arm '{name}' does not say what runs. Add one of: {', '.join(KIND_KEYS)}, extends."
            )
        arms[name] = made.model_copy(update={"in_matrix": arm.name if factors else None, "factors": factors})
    return arms


def select(patterns: Iterable[str], matrix_of: Mapping[str, str | None]) -> list[str]:
    """Arms by their names, their matrix's, or globs. A pattern that fits none is kept, for the caller to refuse."""
    chosen: list[str] = []
    for pattern in patterns:
        fitting = (
            name for name, matrix in matrix_of.items() if matrix == pattern or fnmatchcase(name, pattern)
        )
        chosen += [pattern] if pattern in matrix_of else list(fitting) or [pattern]
    return list(dict.fromkeys(chosen))
