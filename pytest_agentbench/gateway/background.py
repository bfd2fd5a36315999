"""An HTTP server on an event loop in a thread of its own."""

from __future__ import annotations

import asyncio
import socket
import threading
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from aiohttp import web

T = TypeVar("T")
Serve = Callable[[web.Request], Awaitable[web.StreamResponse]]


class BackgroundServer:
    """Serves on a bound socket, which it then owns, until it is closed."""

    def __init__(self, handler: Serve, listener: socket.socket, largest_body: int) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="agentbench-http", daemon=True)
        self._thread.start()
        self._runner = self.call(_serve(handler, listener, largest_body))

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs `work` on the server's loop, from any other thread."""
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def close(self) -> None:
        self.call(self._runner.cleanup())
        self.call(_cancel_the_rest())
        self.call(self._loop.shutdown_asyncgens())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


async def _cancel_the_rest() -> None:
    """aiohttp leaves a handler running once its client has gone."""
    rest = asyncio.all_tasks() - {asyncio.current_task()}
    for task in rest:
        task.cancel()
    await asyncio.gather(*rest, return_exceptions=True)


async def _serve(handler: Serve, listener: socket.socket, largest_body: int) -> web.AppRunner:
    application = web.Application(client_max_size=largest_body)
    application.router.add_route("*", "/{path:.*}", handler)
    # No access log: a Gemini client may put its key in the query.
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.05)
    await runner.setup()
    await web.SockSite(runner, listener, backlog=1024).start()
    return runner
