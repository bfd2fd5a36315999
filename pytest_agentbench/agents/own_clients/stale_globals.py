"""Gives an arm its own version of each global that holds a key which is not meant for it.

That happens when an ordinary test, or an arm of another kind, has imported the module or made its client first.
All other globals stay shared, so a Python task still sees the state that its agent leaves.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FunctionType, ModuleType

_DEEPEST, _MOST_OBJECTS = 12, 100_000
_NOT_THE_ARMS = ("logging", "_pytest", "pytest_agentbench", "threading", "os")
"""Objects of these packages lead to the whole process, with the keys that the gateway needs."""


class StaleGlobals:
    def __init__(self, files: Collection[Path]) -> None:
        self._files = {str(file) for file in files}
        self._own: dict[tuple[ModuleType, str], object] = {}

    @contextmanager
    def replaced(self) -> Iterator[None]:
        others = {place: self._put(place, value) for place, value in self._own.items()}
        try:
            yield
        finally:
            self._own |= {place: self._put(place, value) for place, value in others.items()}

    def renew(self, keys: Collection[str]) -> bool:
        """Runs again each module that holds one of the keys. Returns whether that has left none within reach."""
        # A module takes its place in `sys.modules` after those that it imports.
        for module in self._modules() if keys else ():
            with self.replaced():
                stale, before = self._holders(module, keys), dict(vars(module))
                if stale and module.__spec__ and module.__spec__.loader:
                    try:
                        module.__spec__.loader.exec_module(module)
                        fresh = {(module, name): vars(module)[name] for name in stale}
                    finally:
                        vars(module).update(before)
                    for place, value in fresh.items():
                        if place in self._own:
                            self._put(place, value)
                        else:
                            self._own[place] = value
        with self.replaced():
            return not (keys and any(self._holders(module, keys) for module in self._modules()))

    def _modules(self) -> list[ModuleType]:
        modules = (each for each in list(sys.modules.values()) if type(each) is ModuleType)
        return [each for each in modules if vars(each).get("__file__") in self._files]

    def _holders(self, module: ModuleType, keys: Collection[str]) -> list[str]:
        names, harmless = [], set[int]()
        for name, value in list(vars(module).items()):
            seen, level = set[int](), [] if name.startswith("__") else [value]
            for _ in range(_DEEPEST):
                if any(type(each) is str and key in each for each in level for key in keys):
                    names.append(name)
                    break
                new = {id(each): each for each in level if id(each) not in seen and id(each) not in harmless}
                seen |= new.keys()
                parts = (part for each in new.values() for part in self._parts(each))
                level = list(parts) if len(seen) < _MOST_OBJECTS else []
            else:
                harmless |= seen
        return names

    def _parts(self, value: object) -> list[object]:
        kind = type(value)
        if type(value) is FunctionType:
            return [value.__closure__, value.__defaults__, value.__kwdefaults__]
        if issubclass(kind, ModuleType):
            # A library may keep a key among its settings, such as `openai.api_key`.
            is_library = vars(value).get("__file__") not in self._files
            return [each for each in vars(value).values() if is_library and type(each) is str]
        if issubclass(kind, type):
            home = sys.modules.get(vars(value).get("__module__", ""))
            return list(vars(value).values()) if getattr(home, "__file__", None) in self._files else []
        return [] if str(kind.__module__).partition(".")[0] in _NOT_THE_ARMS else gc.get_referents(value)

    def _put(self, place: tuple[ModuleType, str], value: object) -> object:
        """Returns what was there."""
        names, name = vars(place[0]), place[1]
        before, names[name] = names.get(name), value
        return before
