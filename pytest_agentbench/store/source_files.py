"""Finds the files that Python code depends on, by reading its imports. Nothing here runs that code."""

from __future__ import annotations

import ast
import importlib.util
import inspect
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import NamedTuple

from pytest_agentbench.store.evidence import JOURNAL
from pytest_agentbench.store.hashing import digest, path_hash
from pytest_agentbench.suite.discovery import SUITE_FILE, TASK_FILE

SUITE_PACKAGE = "agentbench_suite_"
"""Starts the name of the package that holds the modules beside a suite's file."""
HARNESS = {"pytest_agentbench", "pytest", "_pytest", "__main__"}
_NOT_DATA = ("__pycache__", "node_modules", ".pyc", ".log")
_NOT_DATA_IF_IT_HOLDS = (JOURNAL, SUITE_FILE, TASK_FILE, "pyvenv.cfg")


class _Module(NamedTuple):
    file: Path | None
    folders: tuple[Path, ...]
    """Those of a package."""


class Sources:
    """The project's modules that some code imports, wherever in it, and the data files of their packages.

    A module is the project's if it is not installed in site-packages, or is in the package `own`.
    """

    def __init__(self, own: str) -> None:
        self._own = own.partition(".")[0]
        self._seen: set[str] = set()
        self._libraries: set[str] = set()
        self.files: dict[str, Path] = {}
        """By their paths from the folder that they are imported from."""

    def add(self, name: str) -> None:
        top, parent = name.partition(".")[0], name.rpartition(".")[0]
        if name in self._seen or not top or top in HARNESS or top in sys.stdlib_module_names:
            return
        self._seen.add(name)
        self.add(parent)
        if top in self._libraries or (module := _find(name)) is None:
            return
        places = [module.file] if module.file else module.folders
        if top != self._own and all({"site-packages", "dist-packages"} & {*path.parts} for path in places):
            self._libraries.add(top)
            return
        words = name.split(".")[top.startswith(SUITE_PACKAGE) :]
        for folder in module.folders if words else ():
            self.files |= files_in(folder, "/".join(words), with_code=False)
        if module.file:
            self.files["/".join([*(words if module.folders else words[:-1]), module.file.name])] = module.file
            self.add_imports(_statements(module.file), name if module.folders else parent)

    def add_imports(self, statements: Iterable[ast.stmt], package: str) -> None:
        for node in (node for statement in statements for node in ast.walk(statement)):
            for name in _imported_by(node):
                with suppress(ImportError):  # A relative import that leaves its package.
                    self.add(importlib.util.resolve_name(name, package))

    def library_versions(self) -> dict[str, str]:
        """Of the installed libraries that those modules import."""
        from importlib.metadata import version

        return {name: version(name) for top in self._libraries for name in _distributions().get(top, ())}


def files_in(path: Path, name: str, *, with_code: bool = True) -> dict[str, Path]:
    """A file, or all below a folder but for hidden files, caches, logs, suites, tasks and runs."""
    if not path.is_dir():
        return {name: path}
    found: dict[str, Path] = {}
    ends = _NOT_DATA if with_code else (*_NOT_DATA, ".py", SUITE_FILE)
    apart = _NOT_DATA_IF_IT_HOLDS if with_code else (*_NOT_DATA_IF_IT_HOLDS, "__init__.py")
    for inner in path.iterdir():
        if inner.name.startswith(".") or inner.name.endswith(ends):
            continue
        is_loop = inner.is_symlink() and any(inner.resolve() == above.resolve() for above in inner.parents)
        if not is_loop and not any(os.path.exists(inner / mark) for mark in apart):
            found |= files_in(inner, f"{name}/{inner.name}", with_code=with_code)
    return found


class UsedCode(NamedTuple):
    hash: str
    names: tuple[str, ...]


@cache
def code_used(module: ModuleType, names: frozenset[str]) -> UsedCode | None:
    """Returns what these names use of a module and of the modules that it imports, or None if it has none of them."""
    if not (file := module.__file__) or not (used := _used_by(names, _statements(Path(file)))):
        return None
    named = sorted({node.id for each in used for node in ast.walk(each) if isinstance(node, ast.Name)})
    return UsedCode(digest(_with_imports(used, module.__name__, module.__package__)), tuple(named))


@cache
def own_code_behind(kind: type) -> str:
    """Returns a hash of our own code for a kind of agent, such as the flags that a preset gives its program."""
    found: list[object] = []
    for base in (base for base in kind.__mro__ if base.__module__.startswith("pytest_agentbench.")):
        for name, value in (*vars(base).items(), *vars(sys.modules[base.__module__]).items()):
            if inspect.isfunction(value):
                found.append(_instructions(value.__code__))
            elif isinstance(value, str | int | float | tuple | dict) and not name.startswith("__"):
                found.append(
                    re.sub(r" at 0x\w+|\{[^{}:]*\}", "", repr(value))
                    if isinstance(value, tuple | dict)
                    else value
                )
    return digest(found)[:16]


def _instructions(code: CodeType) -> object:
    constants = (
        _instructions(each)
        if isinstance(each, CodeType)
        else sorted(map(repr, each))
        if isinstance(each, frozenset)
        else repr(each)
        for each in code.co_consts
    )
    return [code.co_code.hex(), code.co_names, *constants]


@cache
def code_behind(kind: type) -> str | None:
    """A hash of a plugin's class and of what it uses, or None for one of ours.

    The rest of its module is left out, since that is often a `conftest.py` which changes for other reasons.
    """
    found: list[object] = []
    for base in kind.__mro__:
        top = base.__module__.partition(".")[0]
        if top in HARNESS or top in sys.stdlib_module_names or top == "pydantic":
            continue
        # pytest gives every conftest.py the same name in sys.modules.
        functions = (inspect.unwrap(each) for each in vars(base).values() if inspect.isfunction(each))
        spaces = [
            each.__globals__ for each in functions if each.__globals__.get("__name__") == base.__module__
        ]
        space = spaces[0] if spaces else getattr(sys.modules.get(base.__module__), "__dict__", {})
        if file := space.get("__file__"):
            used = _used_by({base.__qualname__.partition(".")[0]}, _statements(Path(file)))
            found.append(_with_imports(used, top, space.get("__package__")))
    return digest(found) if found else None


def _with_imports(used: list[ast.stmt], module: str, package: str | None) -> object:
    sources = Sources(module)
    sources.add_imports(used, package or "")
    files = {name: path_hash(path) for name, path in sources.files.items()}
    return [[*map(ast.unparse, used)], files, sources.library_versions()]


def _used_by(names: Iterable[str], statements: list[ast.stmt]) -> list[ast.stmt]:
    """Returns the statements of a module that define or touch these names, and so on for the names in them."""
    wanted, used = {*names, "*"}, []
    while more := [each for each in statements if each not in used and wanted & _touched_by(each)]:
        used += more
        wanted |= {node.id for each in more for node in ast.walk(each) if isinstance(node, ast.Name)}
    return [each for each in statements if each in used]


def _touched_by(node: ast.AST) -> set[str]:
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return {node.name}
        case ast.alias():
            return {node.asname or node.name.partition(".")[0]}
        case ast.Name():
            return {node.id}
        case ast.Assign():
            return set().union(*map(_touched_by, node.targets))
    return set().union(*map(_touched_by, ast.iter_child_nodes(node)))


def _imported_by(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Import():
            yield from (alias.name for alias in node.names)
        case ast.ImportFrom():  # Each name may be a module.
            start = "." * node.level + (f"{node.module}." if node.module else "")
            yield from (start + alias.name for alias in node.names)
        case ast.Call(
            ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module"),
            [ast.Constant(str() as name), *_],
        ):
            yield name


def _statements(file: Path) -> list[ast.stmt]:
    try:
        return ast.parse(file.read_bytes()).body
    except (OSError, SyntaxError, ValueError):  # It is compiled, or cannot be imported either.
        return []


def _find(name: str) -> _Module | None:
    parent, _, leaf = name.rpartition(".")
    if parent:  # By hand, since importlib would import the parent.
        for folder in getattr(_find(parent), "folders", ()):
            if (folder / leaf / "__init__.py").is_file():
                return _Module(folder / leaf / "__init__.py", (folder / leaf,))
            if (folder / f"{leaf}.py").is_file():
                return _Module(folder / f"{leaf}.py", ())
            if (folder / leaf).is_dir():
                return _Module(None, (folder / leaf,))
        return None
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(name):
            file = Path(spec.origin) if spec.has_location and spec.origin else None
            return _Module(file, tuple(map(Path, spec.submodule_search_locations or ())))
    return None


@cache
def _distributions() -> Mapping[str, list[str]]:
    from importlib.metadata import packages_distributions

    return packages_distributions()
