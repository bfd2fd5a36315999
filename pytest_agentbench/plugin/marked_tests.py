"""Tests marked `agentbench`: one item for each arm and trial, each a cell of the nearest suite."""

from __future__ import annotations

import inspect
import math
from collections.abc import Sequence, Sized
from pathlib import Path
from typing import NamedTuple

import pytest

from pytest_agentbench.plugin.items import mark_with_tags
from pytest_agentbench.plugin.suite_registry import SuiteEntry
from pytest_agentbench.store.records import CellKey
from pytest_agentbench.suite.fields import Place, overlay
from pytest_agentbench.suite.loading import PlacedTask
from pytest_agentbench.suite.tasks import RESERVED_TAGS
from pytest_agentbench.text import id_text

_PARAMETER = "agentbench_cell"
_NOT_FOR_FUNCTIONS = (
    "prompt",
    "prompt_file",
    "turns",
    "user",
    "checks",
    "validation",
    "protect",
    "editable",
    "id",
)


class CellParameter(NamedTuple):
    suite: Path
    arm: str
    trial: int


WANTED = pytest.StashKey[CellParameter | None]()
"""While items are made for one further trial of one arm."""


def parameters_of(entry: SuiteEntry) -> list[CellParameter]:
    trials = range(1, entry.trials + 1)
    return [CellParameter(entry.suite.file, arm.name, trial) for trial in trials for arm in entry.arms]


def parametrize(metafunc: pytest.Metafunc, parameters: Sequence[CellParameter]) -> None:
    """With no arm to run under, it gets one item, which `parameter_of` gives None for."""
    metafunc.fixturenames.append(_PARAMETER)
    metafunc.parametrize(
        _PARAMETER, parameters or [None], ids=[id_text(f"{s.arm}-{s.trial}") for s in parameters] or ["none"]
    )


def cases_of(metafunc: pytest.Metafunc) -> int:
    """How many tasks its `parametrize` marks make of it, as far as they tell beforehand."""
    marks = metafunc.definition.iter_markers("parametrize")
    values = (mark.args[1] if len(mark.args) > 1 else mark.kwargs.get("argvalues") for mark in marks)
    return math.prod(len(each) for each in values if isinstance(each, Sized))


def is_function_task(item: pytest.Item) -> bool:
    return (
        isinstance(item, pytest.Function) and hasattr(item, "callspec") and _PARAMETER in item.callspec.params
    )


def parameter_of(item: pytest.Function) -> CellParameter | None:
    parameter = item.callspec.params[_PARAMETER]
    return parameter if isinstance(parameter, CellParameter) else None


def further_items(item: pytest.Function, arm: str, trial: int) -> dict[str, pytest.Function]:
    """Returns, by task, an item of this arm and trial for each case of the item's function. pytest makes them."""
    parent, wanted = item.parent, CellParameter(item.callspec.params[_PARAMETER].suite, arm, trial)  # type: ignore[attr-defined]
    assert isinstance(parent, pytest.Module | pytest.Class)
    item.config.stash[WANTED] = wanted
    try:
        function = inspect.getattr_static(parent.obj, item.originalname)
        made = parent.ihook.pytest_pycollect_makeitem(collector=parent, name=item.originalname, obj=function)
    finally:
        item.config.stash[WANTED] = None
    return {_task_id(each, wanted): each for each in made}


def _task_id(item: pytest.Function, parameter: CellParameter) -> str:
    own = id_text(f"{parameter.arm}-{parameter.trial}").encode("unicode_escape").decode()
    before, _, after = item.callspec.id.rpartition(own)
    others = "-".join(part for part in (before.strip("-"), after.strip("-")) if part)
    name = ".".join([*([item.cls.__name__] if item.cls else []), item.originalname])
    return f"{name}[{others}]" if others else name


def add_task(item: pytest.Function, parameter: CellParameter, entry: SuiteEntry) -> CellKey:
    name = _task_id(item, parameter)
    place = Place(item.path, (item.reportinfo()[1] or 0) + 1)
    if name not in entry.sources or entry.tasks[name].place != place:
        marker = item.get_closest_marker("agentbench")
        keys = dict(marker.kwargs) if marker else {}
        for key in _NOT_FOR_FUNCTIONS:
            if key in keys:
                raise place.error(
                    f"'{key}' is for YAML tasks: a function prompts and checks by itself. Remove it."
                )
        task = overlay(entry.loader.base, entry.loader.parse(keys, place))
        marks = [mark.name for mark in item.iter_markers() if mark.name not in RESERVED_TAGS]
        tags = tuple(dict.fromkeys([*task.tags, *marks]))
        entry.add(PlacedTask(task.model_copy(update={"id": name, "tags": tags, "checks": ()}), place))
        entry.sources[name] = inspect.getsource(item.function)
    mark_with_tags(
        item, tuple(tag for tag in entry.tasks[name].task.tags if not item.get_closest_marker(tag))
    )
    return CellKey(entry.suite.name, name, parameter.arm, parameter.trial)
