"""`python:` a function of the user's, from a module beside `suite.yaml`, run on the host."""

from __future__ import annotations

import hashlib
import importlib
import inspect
import sys
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType

from pytest_agentbench.agents.cell import Cell
from pytest_agentbench.agents.protocol import Agent, Install
from pytest_agentbench.errors import CellFault, Unavailable, suggest
from pytest_agentbench.gateway.routes import Route
from pytest_agentbench.suite.tasks import Task


class PythonAgent(Agent):
    keys = frozenset({"system", "tools", "max_context"})
    runs_on_host = True

    def install(self, routes: Mapping[str, Route], tasks: Sequence[Task], trials: int) -> Install:
        place = self.arm.place
        name, _, function = (self.arm.python or "").partition(":")
        name = name.removesuffix(".py")
        folder, stem = place.file.parent, name.replace(".", "/")
        if not function:
            raise place.error(f"python: '{name}' names no function. Write it as module:function.")
        if not ((folder / f"{stem}.py").is_file() or (folder / stem).is_dir()):
            hint = suggest(name, [path.stem for path in folder.glob("*.py")])
            raise place.error(f"there is no {stem}.py beside this file. {hint}")
        package = _package(folder)
        try:
            module = importlib.import_module(f"{package}.{name}")
        except ModuleNotFoundError as error:
            raise Unavailable(f"{stem}.py needs the Python package '{error.name}'. Install it") from None
        except Unavailable:
            raise
        except Exception as error:
            raise place.error(f"{stem}.py cannot be imported. Correct it:\n{_users_trace(error)}") from None
        if not callable(getattr(module, function, None)):
            known = [key for key, value in vars(module).items() if inspect.isfunction(value)]
            raise place.error(f"{stem}.py has no function '{function}'. {suggest(function, known)}")
        self._function = getattr(module, function)
        sources = [*folder.glob("*.py"), *(folder / name.partition(".")[0]).rglob("*.py")]
        own = sorted(path for path in sources if not path.name.startswith(("test_", "conftest")))
        return Install(content=b"\0".join(path.read_bytes() for path in own))

    def act(self, cell: Cell) -> str:
        try:
            answer = self._function(cell)
            if inspect.iscoroutine(answer):
                import asyncio

                answer = asyncio.run(answer)
        except CellFault:
            raise
        except (Exception, SystemExit) as error:
            raise CellFault("agent_error", _users_trace(error)) from None
        return "" if answer is None else str(answer)


def _package(folder: Path) -> str:
    """Each suite's modules get a package of their own, so that two suites can each have an `arms.py`."""
    name = f"agentbench_suite_{hashlib.sha256(bytes(folder)).hexdigest()[:12]}"
    if name not in sys.modules:
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(folder)]
        sys.path.append(str(folder))
    return name


def _users_trace(error: BaseException) -> str:
    trace = traceback.TracebackException.from_exception(error)
    trace.stack[:] = [
        frame for frame in trace.stack if frame.filename != __file__ and "importlib" not in frame.filename
    ]
    return "".join(trace.format()).strip()
