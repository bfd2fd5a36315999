"""Folders that a jail may write to while their source stays as it is: an overlay where it can be had, else a copy."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_agentbench.errors import CellFault
from pytest_agentbench.store import trees

LAYERS = "layers"
"""The folder in a jail's `scratch` that holds what it wrote to its layers."""
OWN_ROOT = b"@AGENTBENCH_ROOT@"
"""Stands in a layer's files for the folder that it was built in, where that is another in each cell."""


class Layer(NamedTuple):
    """A folder that a jail shows as writable. What is written there goes when the jail does."""

    source: Path
    size: int = 0
    files: int = 0
    """These two do not count toward the jail's limits."""
    root: str = ""
    """The folder of the jail that it was built in."""
    naming_root: Sequence[str] = ()
    """The files that must be told where that folder is now."""


def overlay_arguments(layers: Mapping[str, Layer], folders: Mapping[str, Path], scratch: Path) -> list[str]:
    """Returns bubblewrap's arguments. `folders` are the host's folders that layers may lie in, by their places."""
    words = []
    for number, (place, layer) in enumerate(sorted(layers.items())):
        if inner := _within(place, folders):
            trees.make_folder(inner)  # The agent may have left a link on the way to it.
        upper, work = (f"{scratch}/{LAYERS}/{number}-{part}" for part in ("upper", "work"))
        for folder in (upper, work):
            os.makedirs(folder, exist_ok=True)
        words += ["--overlay-src", os.path.realpath(layer.source), "--overlay", upper, work, place]
    return words


def copy_layers(layers: Mapping[str, Layer], folders: Mapping[str, Path], scratch: Path) -> dict[str, Path]:
    """Copies each layer to its place in `folders` or in another layer. Returns those that need a mount."""
    mounts: dict[str, Path] = {}
    for number, (place, layer) in enumerate(sorted(layers.items())):
        known = {**folders, **mounts}
        if (target := _within(place, known)) is None:
            target = mounts[place] = scratch / LAYERS / str(number)
        trees.remove(target)
        if problem := trees.copy_folder(layer.source, target):
            raise CellFault("jail", f"{place} could not be copied: {problem}")
        for file in (target / name for name in layer.naming_root):
            file.write_bytes(file.read_bytes().replace(OWN_ROOT, bytes(known[layer.root])))
    return mounts


def _within(place: str, folders: Mapping[str, Path]) -> Path | None:
    top = next((top for top in folders if place.startswith(f"{top}/")), None)
    return trees.make_way(folders[top], place[len(top) + 1 :]) if top else None
