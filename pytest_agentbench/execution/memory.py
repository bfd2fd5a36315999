"""What `cell.remember` stores through. An agent holds only a queue, so it cannot reach the run or the task by it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue

from pytest_agentbench.redaction import Redactor
from pytest_agentbench.run.calls import CoordinatorCalls
from pytest_agentbench.store.records import CellKey

MemoryQueue = SimpleQueue[tuple[CellKey, str, str | None, Future[str | None]]]
"""A cell, a name, the value to store or None to read it, and where the reply goes."""


class CellMemory:
    def __init__(self, queue: MemoryQueue, key: CellKey) -> None:
        self._queue, self._key = queue, key

    def recall(self, name: str) -> str | None:
        return self._request(name, None)

    def remember(self, name: str, value: str) -> None:
        self._request(name, value)

    def _request(self, name: str, value: str | None) -> str | None:
        reply: Future[str | None] = Future()
        self._queue.put((self._key, name, value, reply))
        return reply.result()


def serve_memory(coordinator: CoordinatorCalls, redactor_for: Callable[[CellKey], Redactor]) -> MemoryQueue:
    queue = MemoryQueue()

    def serve() -> None:
        while True:
            key, name, value, reply = queue.get()
            try:
                if value is not None:
                    coordinator.remember(key, name, redactor_for(key).text(value))
                stored = coordinator.recall(key, name)
                reply.set_result(stored and redactor_for(key).restored(stored))
            except BaseException as error:
                reply.set_exception(error)

    threading.Thread(target=serve, daemon=True).start()
    return queue
