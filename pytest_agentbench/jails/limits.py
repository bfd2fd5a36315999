"""Watches a jail's memory, processes and disk from outside, where nothing inside can switch it off."""

from __future__ import annotations

import os
import stat
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from pytest_agentbench.errors import CellFault
from pytest_agentbench.jails.layers import LAYERS
from pytest_agentbench.jails.protocol import JailSpec

TICK = 0.05
SPARE_PROCESSES = 32
"""Allowed over the limit, so that the watch sees it passed before the kernel refuses a fork."""
_IDLE_PAUSE = 0.25
_DISK_PAUSE = 0.5
_WATCHING_SHARE = 20  # A look that took t is followed by a pause of 20 t, so large jails are not slowed.


class ResourceUse(NamedTuple):
    memory: int
    processes: int


def over_limit(what: str, key: str, limit: int, *, size: bool = True) -> CellFault:
    amount = f"{limit / 2**20:,.4g} MB" if size else f"{limit:,}"
    return CellFault("resource_limit", f"{what} passed the limit of {amount} (jail.{key})")


class LimitMonitor:
    def __init__(self, spec: JailSpec, usage: Callable[[], ResourceUse]) -> None:
        self._spec = spec
        self._usage = usage
        self._lock = threading.Lock()
        self._next_usage = time.monotonic() + TICK
        self._last_usage: ResourceUse | None = None
        self._next_disk = time.monotonic() + _DISK_PAUSE
        self.breach: CellFault | None = None

    def check(self) -> float:
        """Raises the limit that has been passed, now or earlier. Else gives the seconds until the next look."""
        with self._lock:
            self.breach = self.breach or self._measure()
        if self.breach:
            raise self.breach
        return max(TICK, min(self._next_usage, self._next_disk) - time.monotonic())

    def _measure(self) -> CellFault | None:
        now = time.monotonic()
        if now >= self._next_usage:
            usage = self._usage()
            if breach := usage_breach(self._spec, usage):
                return breach
            # Agents mostly wait, and 64 that are watched at every tick would take a whole core.
            self._next_usage = now + (_IDLE_PAUSE if usage == self._last_usage else TICK / 2)
            self._last_usage = usage
        if now < self._next_disk:
            return None
        started = time.thread_time()
        breach = disk_breach(self._spec)
        self._next_disk = time.monotonic() + max(
            _DISK_PAUSE, (time.thread_time() - started) * _WATCHING_SHARE
        )
        return breach


def usage_breach(spec: JailSpec, usage: ResourceUse) -> CellFault | None:
    limits = spec.settings
    if usage.processes > limits.processes:
        return over_limit("processes and threads", "processes", limits.processes, size=False)
    if usage.memory > limits.memory:
        return over_limit("memory", "memory", limits.memory)
    return None


def disk_breach(spec: JailSpec, workspace: tuple[int, int] | None = None) -> CellFault | None:
    """`workspace` is its size and its number of files, if those are known."""
    limits = spec.settings
    size, files = workspace or (0, 0)
    pending = [str(spec.home), str(spec.tmp)]
    if workspace is None:
        pending += [str(spec.workspace), f"{spec.scratch}/{LAYERS}"]
        if not os.path.isdir(f"{spec.scratch}/{LAYERS}/0-upper"):  # They are copies.
            size -= sum(layer.size for layer in spec.layers.values())
            files -= sum(layer.files for layer in spec.layers.values())
    while pending:
        try:
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    found = entry.stat(follow_symlinks=False)
                    files += 1
                    if stat.S_ISDIR(found.st_mode):
                        pending.append(entry.path)
                    else:
                        size += found.st_size
                    if size > limits.disk:
                        return over_limit("files' size", "disk", limits.disk)
                    if files > limits.files:
                        return over_limit("the number of files", "files", limits.files, size=False)
        except OSError:
            continue  # The agent is still at work, and removes things.
    return None
