"""What a jail's container is given: its user, mounts, capabilities and limits."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from docker.types import Mount, Ulimit

from pytest_agentbench.jails.docker.engine import Engine
from pytest_agentbench.jails.fallback_pytest import FALLBACK_PYTEST, fallback_pytest
from pytest_agentbench.jails.limits import SPARE_PROCESSES
from pytest_agentbench.jails.masking import masks, secret_places
from pytest_agentbench.jails.protocol import HOME, INBOX, WORKSPACE, JailSpec

OUR_PROCESSES = 10
"""The first process, the multiplexer, and the threads with which the engine starts a command."""
# What package managers and servers need of root. Docker's own default has these and more.
ROOTS_CAPABILITIES = [
    *("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL"),
    *("SETGID", "SETUID", "NET_BIND_SERVICE", "SYS_CHROOT", "AUDIT_WRITE"),
]


def own_user(engine: Engine) -> str:
    """Who makes files that belong to us. A rootless engine maps its root to our user."""
    return "0:0" if engine.rootless else f"{os.getuid()}:{os.getgid()}"


def host_options(spec: JailSpec, engine: Engine) -> dict[str, Any]:
    limits = spec.settings
    return {
        "mounts": list(_mounts(spec, engine)),
        "read_only": not limits.workdir,
        "cap_add": ROOTS_CAPABILITIES if limits.workdir else [],
        "mem_limit": limits.memory,
        "memswap_limit": limits.memory,
        "nano_cpus": int(min(limits.cpus or 0, engine.cpus) * 1e9),
        "pids_limit": limits.processes + SPARE_PROCESSES,
        "oom_score_adj": 1000,
        "ulimits": [
            Ulimit(name=name, soft=most, hard=most)
            for name, most in (("core", 0), ("fsize", limits.disk + 1))
        ],
    }


def _mounts(spec: JailSpec, engine: Engine) -> Iterator[Mount]:
    hosts = spec.scratch / "hosts"
    hosts.write_text("127.0.0.1 localhost jail\n")
    shown = {INBOX: spec.inbox, FALLBACK_PYTEST: fallback_pytest(), "/etc/hosts": hosts, **spec.mounts}
    if spec.settings.compose:
        del shown["/etc/hosts"]
    writable = dict(spec.writable)
    # With a workdir the agent may be anyone, so it gets no folder in which to leave files that are not ours.
    if not spec.settings.workdir:
        writable |= {WORKSPACE: spec.workspace, HOME: spec.home, "/tmp": spec.tmp, "/dev/shm": spec.tmp}
        shown["/etc/passwd"] = passwd = spec.scratch / "passwd"
        passwd.write_text(
            f"agent:x:{own_user(engine)}:agent:{HOME}:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n"
        )
    for place, source in (shown | writable).items():
        yield Mount(place, os.path.realpath(source), "bind", read_only=place not in writable)
    secret = secret_places(spec.hidden)
    for place, source in spec.mounts.items():
        for mask, is_folder in masks(place, source, secret):
            if is_folder:
                yield Mount(mask, None, "tmpfs", read_only=True)
            else:
                yield Mount(mask, os.devnull, "bind", read_only=True)
