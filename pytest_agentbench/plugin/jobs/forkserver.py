"""A process that only forks jobs. The controller cannot replace a dead one itself, since by then it has threads."""

from __future__ import annotations

import gc
import os
import signal
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import NoReturn, Self

_SECONDS_TO_LEAVE = 10


class ForkServer:
    """Each job runs `work` with its end of a pipe. All end when this is left, or when the controller dies."""

    def __init__(self, work: Callable[[Connection], None]) -> None:
        self._work = work

    def __enter__(self) -> Self:
        self._orders, theirs = Pipe()
        self._pid = _fork(lambda: self._serve(theirs))
        theirs.close()
        return self

    def __exit__(self, *_: object) -> None:
        self._orders.close()
        os.waitpid(self._pid, 0)

    def start(self) -> Connection:
        ours, theirs = Pipe()
        with theirs:
            send_handle(self._orders, theirs.fileno(), self._pid)
        return ours

    def _serve(self, orders: Connection) -> None:
        self._orders.close()
        gc.freeze()  # A collection would touch, and so copy, every page.
        signal.signal(signal.SIGINT, lambda *_: None)  # The controller passes it on, once.
        jobs = []
        with suppress(OSError, EOFError, KeyboardInterrupt):
            while True:
                with Connection(recv_handle(orders)) as pipe:
                    jobs.append(_fork(lambda: self._become_job(orders, pipe)))
        _end(jobs)

    def _become_job(self, orders: Connection, pipe: Connection) -> None:
        orders.close()
        os.set_inheritable(pipe.fileno(), False)
        self._work(pipe)


def _fork(work: Callable[[], None]) -> int:
    return os.fork() or _exit_after(work)


def _exit_after(work: Callable[[], None]) -> NoReturn:
    try:
        work()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def _end(jobs: list[int]) -> None:
    deadline = time.monotonic() + _SECONDS_TO_LEAVE
    for job in jobs:
        os.kill(job, signal.SIGTERM)
    for job in jobs:
        while not os.waitpid(job, os.WNOHANG)[0]:
            if time.monotonic() > deadline:
                os.kill(job, signal.SIGKILL)
            time.sleep(0.002)
