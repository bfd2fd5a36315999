"""Calls from a worker to the controller, over anything that carries bytes. Every xdist run loads this."""

from __future__ import annotations

import itertools
import pickle
import queue
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

LOST = "the controller has gone"


class RpcClient:
    """The worker's end. Each call has a number, so threads and interrupted calls never get another's reply."""

    def __init__(self, send: Callable[[bytes], object]) -> None:
        self._send = send
        self._numbers = itertools.count()
        self._replies: dict[int, queue.SimpleQueue[tuple[bool, Any]]] = {}
        self.lost = False

    def call(self, name: str, *arguments: object, **named: object) -> Any:
        number = next(self._numbers)
        reply = self._replies[number] = queue.SimpleQueue()
        try:
            if self.lost:
                raise KeyboardInterrupt(LOST)
            try:
                self._send(pickle.dumps((number, name, arguments, named)))
            except OSError:
                raise KeyboardInterrupt(LOST) from None
            raised, value = reply.get()
        finally:
            del self._replies[number]
        if raised:
            raise value
        return value

    def deliver(self, message: bytes | None) -> None:
        """None says that the other end is closed."""
        if message is None:
            self.lost = True
            for reply in list(self._replies.values()):
                reply.put((True, KeyboardInterrupt(LOST)))
            return
        number, raised, value = pickle.loads(message)
        if waiting := self._replies.get(number):
            waiting.put((raised, value))


class Remote:
    """Stands in for an object of the controller's."""

    def __init__(self, link: RpcClient, prefix: str = "") -> None:
        self._link = link
        self._prefix = prefix

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self._link.call, self._prefix + name)


def answer(target: Callable[[], object], message: bytes) -> bytes:
    """The controller's end. What a call raises is raised in the worker."""
    number, name, arguments, named = pickle.loads(message)
    try:
        method: Any = reduce(getattr, name.split("."), target())
        return pickle.dumps((number, False, method(*arguments, **named)))
    except Exception as error:
        try:
            pickle.loads(reply := pickle.dumps((number, True, error)))
        except Exception:
            reply = pickle.dumps((number, True, RuntimeError(repr(error))))
        return reply
