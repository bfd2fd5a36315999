"""`python:` a function of the user's, run on the host."""

from __future__ import annotations

import dataclasses
import hashlib
import importlib.util
import inspect
import json
import re
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from pytest_agentbench.agents.cell import Cell
from pytest_agentbench.agents.commit_modules import CommitModules
from pytest_agentbench.agents.loop import loop_defaults
from pytest_agentbench.agents.own_clients import OwnClients
from pytest_agentbench.agents.protocol import Agent, Install
from pytest_agentbench.errors import CellFault, Unavailable, suggest
from pytest_agentbench.gateway.routes import Route
from pytest_agentbench.store.source_files import SUITE_PACKAGE, Sources
from pytest_agentbench.suite.tasks import Task

_MACHINERY = re.compile(r"importlib|/asyncio/")


class PythonAgent(Agent):
    keys = frozenset({"system", "tools", "max_context", "mcp"})
    runs_on_host = takes_history = True

    def install(self, routes: Mapping[str, Route], tasks: Sequence[Task], trials: int) -> Install:
        checkout, package = self.arm.checkout, re.split(r"[.:]", self.arm.python or "")[0]
        self._modules = checkout and CommitModules(checkout, package)
        self._clients = OwnClients(routes, self.key_variables)
        with self._own_modules(), self._clients.importing():
            install = self._load()
        self._clients.watch(install.depends.values())
        return install

    @contextmanager
    def lifespan(self, cell: Cell) -> Iterator[None]:
        with self._own_modules():
            self.metered = self._clients.renew()
        try:
            yield
        finally:
            self._clients.leave()
            self._leave()  # A function that has timed out is still running.

    @contextmanager
    def _own_modules(self) -> Iterator[None]:
        leave = self._leave = self._modules.enter() if self._modules else lambda: None
        try:
            yield
        finally:
            leave()

    def _load(self) -> Install:
        place = self.arm.place
        name, _, function = (self.arm.python or "").partition(":")
        name = name.removesuffix(".py")
        if not function:
            raise place.error(f"python: '{name}' names no function. Write it as module:function.")
        module, file = self._import(name), f"{name.replace('.', '/')}.py"
        if not callable(getattr(module, function, None)):
            known = [key for key, value in vars(module).items() if inspect.isfunction(value)]
            raise place.error(f"{file} has no function '{function}'. {suggest(function, known)}")
        self._function = getattr(module, function)
        sources = Sources(module.__name__)
        sources.add(module.__name__)
        if module.__name__.startswith(
            SUITE_PACKAGE
        ):  # These are often loaded by path, which no import shows.
            beside = place.file.parent.glob("*.py")
            sources.files |= {
                path.name: path for path in beside if not path.name.startswith(("test_", "conftest"))
            }
        libraries = {f"library {name}": version for name, version in sources.library_versions().items()}
        return Install(depends=sources.files, parts=libraries | loop_defaults())

    def _import(self, name: str) -> ModuleType:
        """From beside the suite's file, else from the project's root or its `src`, else as Python would."""
        place, stem = self.arm.place, name.replace(".", "/")
        folder, roots = place.file.parent, (self.arm.root, self.arm.root / "src")
        home = next(
            (
                start
                for start in (folder, *roots)
                if (start / f"{stem}.py").is_file() or (start / stem / "__init__.py").is_file()
            ),
            None,
        )
        # A package at the root keeps its own name, so that tests which import it get the same one.
        if home == folder and not (home in roots and (home / stem.partition("/")[0]).is_dir()):
            name = f"{_package(folder)}.{name}"
        elif home and str(home) not in sys.path:
            sys.path.insert(0, str(home))
        sys.path += [str(root) for root in roots if str(root) not in sys.path]
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if home is None and f"{name}.".startswith(f"{error.name}."):
                hint = suggest(name, [path.stem for path in folder.glob("*.py")])
                raise place.error(
                    f"there is no {stem}.py beside this file, in pytest's rootdir or its src/, or installed."
                    f" {'Correct the name, or install it.' if hint.startswith('None') else hint}"
                ) from None
            raise Unavailable(f"{stem}.py needs the Python package '{error.name}'. Install it") from None
        except Unavailable:
            raise
        except Exception as error:
            raise place.error(f"{stem}.py cannot be imported. Correct it:\n{_users_trace(error)}") from None

    def act(self, cell: Cell) -> str:
        try:
            with self._own_modules(), self._clients.running(cell):
                answer = self._function(cell)
                if inspect.iscoroutine(answer):
                    import asyncio

                    answer = asyncio.run(answer)
        except CellFault:
            raise
        except (Exception, SystemExit) as error:
            raise CellFault("agent_error", _users_trace(error)) from None
        return _as_text(answer)


def _as_text(answer: object) -> str:
    """A framework's structured output is graded as JSON."""
    if inspect.isgenerator(answer) or inspect.isasyncgen(answer):
        raise CellFault("setup", "the arm's function is a generator. Join its parts, and return the text.")
    if isinstance(answer, dict | list | BaseModel) or dataclasses.is_dataclass(answer):
        return json.dumps(to_jsonable_python(answer, fallback=str), ensure_ascii=False)
    return "" if answer is None else str(answer)


def _package(folder: Path) -> str:
    """Each suite's modules get a package of their own, so that two suites can each have an `arms.py`."""
    name = f"{SUITE_PACKAGE}{hashlib.sha256(bytes(folder)).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[name] = importlib.util.module_from_spec(spec)
        sys.path.append(str(folder))
    return name


def _users_trace(error: BaseException) -> str:
    trace = traceback.TracebackException.from_exception(error)
    trace.stack[:] = [
        frame for frame in trace.stack if frame.filename != __file__ and not _MACHINERY.search(frame.filename)
    ]
    return "".join(trace.format()).strip()
