"""The code that pytest runs for a cell besides ours: a Python task's function, and the fixtures that it is given."""

from __future__ import annotations

import inspect
import json
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import ModuleType

import pytest

from pytest_agentbench.store.fingerprint import TaskCode
from pytest_agentbench.store.hashing import digest
from pytest_agentbench.store.source_files import code_used


def code_of(item: pytest.Item, source: str | None) -> TaskCode:
    """`source` is the function of a Python task, and None for a YAML task."""
    assert isinstance(item, pytest.Function)
    names = frozenset(item.fixturenames)
    modules = list(_conftests(item.config.pluginmanager, item.path))
    if source:
        names |= {item.cls.__qualname__.partition(".")[0] if item.cls else item.originalname}
        modules.append(item.module)
    used = [(module, found) for module in modules if (found := code_used(module, names))]
    values = [_plain(vars(module).get(name)) for module, found in used if source for name in found.names]
    return TaskCode(source, [found.hash for _, found in used], digest(values)[:16] if any(values) else "")


@lru_cache(maxsize=1)  # The rows of a dataset share their file.
def _conftests(plugins: pytest.PytestPluginManager, file: Path) -> tuple[ModuleType, ...]:
    found = (plugins.get_plugin(str(folder / "conftest.py")) for folder in file.parents)
    return tuple(filter(inspect.ismodule, found))


def _plain(value: object) -> str | None:
    """Returns a value that JSON can hold, such as a table that was read on import. Other objects are left out."""
    with suppress(TypeError, ValueError, RecursionError):
        return None if value is None else json.dumps(value, sort_keys=True)
    return None
