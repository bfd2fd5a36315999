"""Calls a `function` arm inside its jail. Its text is passed to `python -c`, and must run on a project's older Python.

It is started for each turn, with the request as its input. The first time it leaves a process behind that holds the
function, so that a module's state lasts for the whole cell. What the function prints goes to standard error.
"""

from __future__ import annotations

import importlib
import inspect
import json
import os
import socket
import sys
import traceback

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

ADDRESS, LOG = ".function.socket", ".function.log"
LACKS_HISTORY = "The function has no parameter for the history."


def load(project: str, target: str) -> Any:
    name, _, attributes = target.partition(":")
    name = (name[:-3] if name.endswith(".py") else name).replace("/", ".")
    os.chdir(project)
    sys.path[:0] = [project, os.path.join(project, "src")]
    sys.argv[:] = [name]
    found = importlib.import_module(name)
    for attribute in attributes.split("."):
        if not hasattr(found, attribute):
            known = [key for key, value in vars(found).items() if inspect.isfunction(value)]
            sys.exit(f"{name} has no '{attribute}'. Correct the arm's 'function'. It has: {', '.join(known)}")
        found = getattr(found, attribute)
    return found


def call(function: Any, request: dict[str, Any], loops: list[Any]) -> Any:
    """All turns share one event loop, to which a client that is made once may be bound."""
    more = {"history": request["history"]} if "history" in inspect.signature(function).parameters else {}
    if request["needs_history"] and not more:
        sys.exit(LACKS_HISTORY)
    answer = function(request["prompt"], **more)

    async def finished() -> Any:
        return "".join([str(part) async for part in answer]) if inspect.isasyncgen(answer) else await answer

    if inspect.isawaitable(answer) or inspect.isasyncgen(answer):
        import asyncio

        loops[:] = loops or [asyncio.new_event_loop()]
        return loops[0].run_until_complete(finished())
    return "".join(map(str, answer)) if inspect.isgenerator(answer) else answer


def plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    return value if isinstance(value, (dict, list)) else str(value)


def serve(listener: socket.socket, project: str, target: str) -> None:
    function: Any = None
    loops: list[Any] = []
    while True:
        with listener.accept()[0] as connection:
            request = json.load(connection.makefile("rb"))
            os.environ.update(request["env"])
            try:
                function = function or load(project, target)
                answer = call(function, request, loops)
                answer = "" if answer is None else plain(answer)
                text = (
                    answer
                    if isinstance(answer, str)
                    else json.dumps(answer, default=plain, ensure_ascii=False)
                )
            except SystemExit as error:
                text = None
                print(error.code, file=sys.stderr)
            except BaseException as error:
                text = None
                trace = traceback.TracebackException.from_exception(error)
                trace.stack[:] = [
                    each for each in trace.stack if "importlib" not in each[0] and each[0] != "<string>"
                ]
                print("".join(trace.format()), file=sys.stderr)
            sys.stdout.flush()
            sys.stderr.flush()
            connection.sendall(json.dumps(text).encode())
            connection.shutdown(socket.SHUT_RDWR)  # A process that the function forked has it open too.


def start(project: str, target: str) -> None:
    with socket.socket(socket.AF_UNIX) as listener, open(LOG, "ab") as log, open(os.devnull) as nothing:
        listener.bind(ADDRESS)
        listener.listen()
        if os.fork() == 0:
            try:
                for number, stream in enumerate((nothing, log, log)):
                    os.dup2(stream.fileno(), number)
                serve(listener, project, target)
            finally:
                os._exit(1)


def main(project: str, target: str) -> None:
    request = json.load(sys.stdin)
    request["env"] = {name: value for name, value in os.environ.items() if name.startswith("AGENTBENCH_")}
    os.chdir(os.environ.get("TMPDIR", "/tmp"))  # A socket's path must be short.
    with socket.socket(socket.AF_UNIX) as connection:
        if connection.connect_ex(ADDRESS):
            if os.path.exists(ADDRESS):
                os.unlink(ADDRESS)
            start(project, target)
            connection.connect(ADDRESS)
        connection.sendall(json.dumps(request).encode())
        connection.shutdown(socket.SHUT_WR)
        reply = connection.makefile("rb").read()
    with open(LOG, "r+b") as log:
        sys.stderr.buffer.write(log.read())
        log.truncate(0)
    if (answer := json.loads(reply or b"null")) is None:
        sys.exit(1 if reply else "The function's process ended before it returned.")
    sys.stdout.buffer.write(answer.encode(errors="replace"))


if __name__ == "__main__":
    del sys.path[0]  # It is the workspace.
    main(*sys.argv[1:])
