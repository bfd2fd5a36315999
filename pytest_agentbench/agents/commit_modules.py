"""Lets a Python arm at a git commit run in the process that also has the working tree's modules."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from pytest_agentbench.store.source_files import HARNESS
from pytest_agentbench.suite.arms import Checkout


class CommitModules:
    """While they are in use, `sys.modules`, `sys.path` and the working directory are the commit's.

    So late imports and data files come from the commit too. A process runs one cell at a time.
    """

    def __init__(self, checkout: Checkout, package: str) -> None:
        """`package` is the arm's own, which may also be installed."""
        self._checkout, self._package = checkout, package
        self._modules: dict[str, ModuleType] = {}
        homes = [Path(place).parent for name in (*self._project_names(), package) for place in _places(name)]
        moved = [str(checkout.place_of(home)) for home in homes if self._is_projects(str(home))]
        entries = [
            str(checkout.place_of(Path(each).absolute())) if self._is_projects(each) else each
            for each in sys.path
        ]
        self._path = list(dict.fromkeys([*entries, *moved]))

    def enter(self) -> Callable[[], None]:
        """Returns what puts the working tree's back. Only its first call counts."""
        others, path, folder = self._take_out(), sys.path[:], Path.cwd()
        sys.modules.update(self._modules)
        sys.path[:] = self._path
        with suppress(OSError):
            os.chdir(self._checkout.place_of(folder))
        pending = [True]

        def leave() -> None:
            with suppress(IndexError):
                pending.pop()
                self._modules, self._path = self._take_out(), sys.path[:]
                sys.modules.update(others)
                sys.path[:] = path
                os.chdir(folder)

        return leave

    def _take_out(self) -> dict[str, ModuleType]:
        names = {*self._project_names(), self._package}
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in names}

    def _project_names(self) -> list[str]:
        tops = (
            name
            for name in list(sys.modules)
            if "." not in name and name not in HARNESS and name not in sys.stdlib_module_names
        )
        return [name for name in tops if any(map(self._is_projects, _places(name)))]

    def _is_projects(self, place: str) -> bool:
        path = Path(os.path.realpath(place))
        is_library = {"site-packages", "dist-packages"} & {*path.parts} or path.is_relative_to(
            os.path.dirname(os.__file__)
        )
        return not is_library and any(
            map(path.is_relative_to, (self._checkout.repository, self._checkout.folder))
        )


def _places(name: str) -> list[str]:
    """A top-level package's folders, or a module's file."""
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(name):
            return [*(spec.submodule_search_locations or [spec.origin] * spec.has_location)]  # type: ignore[list-item]
    return []
