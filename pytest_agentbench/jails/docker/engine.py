"""Finds the Docker engine that the `docker` command would use."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from docker import APIClient
from docker.context import ContextAPI
from docker.errors import APIError, DockerException

from pytest_agentbench.errors import CellFault, Unavailable

ENGINE_ERRORS = (DockerException, OSError)
"""Those of `requests`, which the SDK lets through, are `OSError`s."""
_SECONDS = 300  # A busy engine starts containers one after another.


@dataclass(frozen=True)
class Engine:
    address: str
    version: str
    api_version: str
    cpus: int
    rootless: bool

    def connect(self) -> APIClient:
        """A client for one owner to close. None is shared, since `--jobs` forks."""
        client = APIClient(self.address, version=self.api_version, timeout=_SECONDS)
        client.trust_env = False  # The user's HTTP proxy is no way to the engine.
        return client


def find_engine() -> Engine:
    try:
        context = None if os.environ.get("DOCKER_HOST") else ContextAPI.get_current_context()
    except DockerException as error:
        raise Unavailable(f"Docker's current context cannot be read ({error}). Set DOCKER_HOST") from None
    address = os.environ.get("DOCKER_HOST") or (context and context.Host) or "unix:///var/run/docker.sock"
    if address.startswith("ssh:") or os.environ.get("DOCKER_TLS_VERIFY"):
        raise Unavailable(
            f"the Docker engine at {address} is reached over SSH or TLS, and a jail mounts this machine's folders."
            " Set DOCKER_HOST to a local engine"
        )
    return _ask(address)


@cache
def _ask(address: str) -> Engine:
    try:
        with APIClient(address, version="auto", timeout=30) as client:
            info = client.info()
    except ENGINE_ERRORS as error:
        fix = "Start Docker, or set DOCKER_HOST"
        if "Permission denied" in str(error):
            fix = "Add your user to the group 'docker'"
        raise Unavailable(f"no Docker engine answers at {address}. {fix}") from None
    if info["OSType"] != "linux":
        raise Unavailable("the Docker engine runs Windows containers. Switch it to Linux containers")
    if not (info["MemoryLimit"] and info["PidsLimit"]):
        raise Unavailable("the Docker engine cannot limit memory and processes. Give it cgroup v2")
    rootless = any("rootless" in option for option in info["SecurityOptions"] or ())
    return Engine(address, info["ServerVersion"], client.api_version, info["NCPU"], rootless)


def explain(error: Exception) -> str:
    return str(error.explanation if isinstance(error, APIError) and error.explanation else error)


@contextmanager
def engine_faults(doing: str) -> Iterator[None]:
    """An engine's failure spoils one cell, and is not the agent's doing."""
    try:
        yield
    except (*ENGINE_ERRORS, Unavailable) as error:
        raise CellFault("jail", f"Docker could not {doing} ({explain(error)})") from None
