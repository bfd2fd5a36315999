"""One running `bwrap`, and the namespaces that die with it."""

from __future__ import annotations

import contextlib
import json
import math
import os
import random
import resource
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from pytest_agentbench.errors import CellFault
from pytest_agentbench.jails import host_mounts
from pytest_agentbench.jails.layers import Layer, overlay_arguments
from pytest_agentbench.jails.limits import SPARE_PROCESSES, LimitMonitor, ResourceUse
from pytest_agentbench.jails.protocol import HOME, INBOX, WORKSPACE, JailSpec
from pytest_agentbench.jails.streams import file_holding
from pytest_agentbench.store import trees

_ISOLATION = [
    "--unshare-all",
    "--unshare-user",
    "--uid",
    "1000",
    "--gid",
    "1000",
    "--cap-drop",
    "ALL",
    "--hostname",
    "jail",
    "--new-session",
    "--die-with-parent",
    "--as-pid-1",
]


@cache
def bwrap() -> str | None:
    return shutil.which("bwrap")


@cache
def has_overlays() -> bool:
    """Returns whether bubblewrap, the kernel and the temporary folder's file system all allow them."""
    folder = Path(tempfile.mkdtemp(prefix="agentbench-probe-"))
    try:
        layers = overlay_arguments({"/proc": Layer(trees.make_folder(folder / "source"))}, {}, folder)
        command = [bwrap() or "bwrap", *_ISOLATION, "--ro-bind", "/", "/", *layers, "true"]
        return subprocess.run(command, capture_output=True, check=False).returncode == 0
    finally:
        trees.remove(folder)


class Sandbox:
    """`argv` runs as process 1. It dies with the thread that makes this."""

    def __init__(
        self, spec: JailSpec, argv: Sequence[str], env: Mapping[str, str], cwd: str, streams: Sequence[int]
    ) -> None:
        self._spec = spec
        self.pid: int | None = None
        self.monitor = LimitMonitor(spec, self._usage)
        (info, info_end), (gate_end, gate) = os.pipe(), os.pipe()
        words = [*_ISOLATION, *_filesystem(spec), "--chdir", cwd]
        words += [word for pair in env.items() for word in ("--setenv", *pair)]
        words += ["--info-fd", str(info_end), "--block-fd", str(gate_end)]
        # In a file, since a command line would show the cell's key to every user of the machine.
        options = file_holding(os.fsencode("\0".join(words) + "\0"))
        try:
            self.process = subprocess.Popen(
                [bwrap() or "bwrap", "--args", str(options), "--", *argv],
                stdin=streams[0],
                stdout=streams[1],
                stderr=streams[2],
                # With `info` too: a bwrap that found no reader would die, and leave its child waiting for ever.
                pass_fds=(options, info, info_end, gate_end),
                env={},
                process_group=0,
            )
        except OSError as error:
            os.close(info)
            os.close(gate)
            raise CellFault("jail", f"bubblewrap did not start: {error}") from None
        finally:
            for descriptor in (options, info_end, gate_end):
                os.close(descriptor)
        with open(info, "rb", buffering=0) as report, open(gate, "wb", buffering=0):
            said = b""
            while not said.rstrip().endswith(b"}") and (more := report.read(4096)):
                said += more
            with contextlib.suppress(ValueError, OSError):  # It has failed already, and will say why.
                self.pid = json.loads(said)["child-pid"]
                self._confine(int(self.pid or 0))

    def kill(self) -> int:
        """The kernel ends all processes of a namespace before its first, which `bwrap` waits for."""
        if self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid or self.process.pid, signal.SIGKILL)
        return self.process.wait()

    def _confine(self, pid: int) -> None:
        limits = self._spec.settings
        for kind, most in (
            (resource.RLIMIT_CORE, 0),
            (resource.RLIMIT_FSIZE, limits.disk + 1),
            (resource.RLIMIT_NPROC, limits.processes + SPARE_PROCESSES),
        ):
            with contextlib.suppress(PermissionError):  # The user's own limit is lower.
                resource.prlimit(pid, kind, (most, most))
        if limits.cpus:
            cores = sorted(os.sched_getaffinity(0))
            chosen = random.SystemRandom().sample(cores, min(len(cores), math.ceil(limits.cpus)))
            os.sched_setaffinity(pid, chosen)
        # Should memory run out between two looks of the watch, the kernel takes the jail first.
        with open(f"/proc/{pid}/oom_score_adj", "wb", buffering=0) as score:
            score.write(b"1000")

    def _usage(self) -> ResourceUse:
        root = f"/proc/{self.pid}/root"
        try:
            if not os.path.isdir(root + INBOX) or os.path.samefile(root, "/"):
                return ResourceUse(0, 0)  # It has not moved into its own root yet.
            pids = [name for name in os.listdir(f"{root}/proc") if name.isdigit()]
        except OSError:
            return ResourceUse(0, 0)
        if len(pids) > self._spec.settings.processes:
            return ResourceUse(0, len(pids))
        totals = dict.fromkeys((b"RssAnon", b"RssShmem", b"VmSwap", b"Threads"), 0)
        for pid in pids:
            with contextlib.suppress(OSError), open(f"{root}/proc/{pid}/status", "rb", buffering=0) as status:
                for line in status.read().split(b"\n"):
                    name, _, value = line.partition(b":")
                    if name in totals:
                        totals[name] += int(value.split()[0])
        threads = totals.pop(b"Threads")
        return ResourceUse(sum(totals.values()) * 1024, threads)


def _filesystem(spec: JailSpec) -> list[str]:
    words = ["--proc", "/proc", "--dev", "/dev"]
    own = {"/tmp": spec.tmp, "/dev/shm": spec.tmp, HOME: spec.home, WORKSPACE: spec.workspace}
    for place, source in own.items():
        words += ["--bind", str(source), place]
    words += ["--ro-bind", str(spec.inbox), INBOX]
    if spec.owner:
        words += ["--ro-bind", host_mounts.etc(spec.owner), "/etc"]
    words += host_mounts.arguments(spec.mounts, spec.hidden, with_packages=spec.shows_packages)
    for place, source in spec.writable.items():
        words += ["--bind", str(source), place]
    if spec.layers and has_overlays():
        words += overlay_arguments(spec.layers, {WORKSPACE: spec.workspace}, spec.scratch)
    # Both are in memory, where no limit on disk would see what is written.
    return [*words, "--remount-ro", "/dev", "--remount-ro", "/"]
