"""Calls from a worker to the controller, over anything that carries bytes."""

from __future__ import annotations

import itertools
import pickle
import queue
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

LOST = "the controller has gone"
P = ParamSpec("P")
R = TypeVar("R")


class RpcCall(NamedTuple):
    proxy: type[RpcProxy]
    name: str
    arguments: tuple[object, ...]
    named: Mapping[str, object]


class RpcClient:
    """The worker's end. Each call has a number, so threads and interrupted calls never get another's reply."""

    def __init__(self, send: Callable[[bytes], object]) -> None:
        self._send = send
        self._numbers = itertools.count()
        self._replies: dict[int, queue.SimpleQueue[tuple[bool, Any]]] = {}
        self.lost = False

    def call(self, call: RpcCall) -> Any:
        number = next(self._numbers)
        reply = self._replies[number] = queue.SimpleQueue()
        try:
            if self.lost:
                raise KeyboardInterrupt(LOST)
            try:
                self._send(pickle.dumps((number, call)))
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


class RpcProxy:
    """Stands in for an object of the controller's. A subclass declares each call with `remote`."""

    def __init__(self, client: RpcClient) -> None:
        self.client = client


def remote(method: Callable[Concatenate[Any, P], R]) -> Callable[Concatenate[RpcProxy, P], R]:
    """A method for a `RpcProxy`, with the signature of the real one."""

    @wraps(method)
    def send(proxy: RpcProxy, /, *arguments: P.args, **named: P.kwargs) -> R:
        result: R = proxy.client.call(RpcCall(type(proxy), method.__name__, arguments, named))
        return result

    return send


def answer(message: bytes, targets: Mapping[type[RpcProxy], object]) -> bytes:
    """The controller's end. Only declared calls are made, and what one raises is raised in the worker."""
    number, call = pickle.loads(message)
    try:
        method = vars(call.proxy)[call.name].__wrapped__
        return pickle.dumps((number, False, method(targets[call.proxy], *call.arguments, **call.named)))
    except Exception as error:
        try:
            pickle.loads(reply := pickle.dumps((number, True, error)))
        except Exception:
            reply = pickle.dumps((number, True, RuntimeError(repr(error))))
        return reply
