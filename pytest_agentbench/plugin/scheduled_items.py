"""Items for the cells that a schedule adds to those that were collected."""

from __future__ import annotations

from collections.abc import Sequence

import pytest

from pytest_agentbench.plugin.state import CELL
from pytest_agentbench.store.records import CellKey
from pytest_agentbench.text import id_text


def items_for(keys: Sequence[CellKey], collected: Sequence[pytest.Item]) -> list[pytest.Item]:
    """Each key's collected item, or else another trial of the same task and arm."""
    own = {item.stash[CELL]: item for item in collected if CELL in item.stash}
    of_pair = {key[:3]: item for key, item in own.items()}
    return [own.get(key) or _another_trial(of_pair[key[:3]], key) for key in keys]


def _another_trial(item: pytest.Item, key: CellKey) -> pytest.Item:
    assert isinstance(item, pytest.Function)
    old, new = (id_text(f"{key.arm}-{trial}") for trial in (item.stash[CELL].trial, key.trial))
    if old not in item.name:  # pytest escapes a parameter's id.
        old, new = (text.encode("unicode_escape").decode() for text in (old, new))
    made = type(item).from_parent(
        item.parent,
        name=new.join(item.name.rsplit(old, 1)),
        originalname=item.originalname,
        fixtureinfo=item._fixtureinfo,  # Only this knows the fixtures that stand for `parametrize` marks.
        **({"callspec": item.callspec} if hasattr(item, "callspec") else {"callobj": item.obj}),
    )
    made.own_markers[:] = item.own_markers
    made.stash[CELL] = key
    return made
