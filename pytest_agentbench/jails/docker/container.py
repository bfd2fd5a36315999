"""One labelled container. It lives as long as we hold its standard input, so it ends even if we are killed."""

from __future__ import annotations

import contextlib
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from docker import APIClient
from docker.errors import APIError
from docker.types import LogConfig

from pytest_agentbench.jails.docker.engine import ENGINE_ERRORS, find_engine
from pytest_agentbench.jails.docker.process_streams import ProcessStreams

OWNER_LABEL = "agentbench.owner"
HOST_LABEL = "agentbench.host"
_SECONDS_TO_ANSWER = 5
# Answers each line with the kernel's counters, and forks for none of it. The outer shell is process 1:
# nothing inside can signal it, it reaps orphans, and it starts the inner one again should that be killed.
_INIT_SCRIPT = """
until (
    cd /sys/fs/cgroup
    while read -r _; do
        for file in memory.events memory/memory.oom_control pids.events pids/pids.events \\
            pids.current pids/pids.current cpu.stat cpuacct/cpuacct.usage
        do
            [ -r $file ] && while read -r line; do printf '%s %s,' ${file#*/} "$line"; done <$file
        done
        echo
    done
); do :; done
"""


class Container:
    def __init__(
        self, client: APIClient, image: str, owner: Path | None, user: str, **host_options: Any
    ) -> None:
        self._client = client
        self._asking = threading.Lock()
        self._init_streams: ProcessStreams | None = None
        options: dict[str, Any] = {"network_mode": "none", "cap_drop": ["ALL"]} | host_options
        alone = options["network_mode"] == "none"
        self.id: str = client.create_container(
            image,
            entrypoint=["/bin/sh", "-c", _INIT_SCRIPT],
            user=user,
            hostname="jail" if alone else None,
            stdin_open=True,
            network_disabled=alone,  # It still has a loopback, and starts sooner.
            healthcheck={"test": ["NONE"]},
            labels={OWNER_LABEL: str(owner or ""), HOST_LABEL: socket.gethostname()},
            use_config_proxy=False,
            host_config=client.create_host_config(
                auto_remove=True,
                init=False,
                security_opt=["no-new-privileges"],
                log_config=LogConfig(type="none"),
                **options,
            ),
        )["Id"]
        try:
            self._init_streams = ProcessStreams(
                client.attach_socket(self.id, {"stdin": 1, "stdout": 1, "stream": 1})
            )
            client.start(self.id)
        except BaseException:
            self.remove()
            raise

    def start(self, argv: Sequence[str], user: str, env: Mapping[str, str]) -> tuple[str, ProcessStreams]:
        """Starts a process, and gives its id at the engine and its streams."""
        made = self._client.exec_create(self.id, list(argv), stdin=True, user=user, environment=dict(env))
        return made["Id"], ProcessStreams(self._client.exec_start(made["Id"], socket=True))

    def exit_code(self, process: str) -> int | None:
        """None while it runs."""
        found = self._client.exec_inspect(process)
        return None if found["Running"] else found["ExitCode"]

    def counters(self) -> dict[str, int] | None:
        """Such as `pids.current`, or None once it has ended. They only name a limit: the kernel holds it."""
        with self._asking:
            if (streams := self._init_streams) is None:
                return None
            streams.send(b"\n")
            said, deadline = b"", time.monotonic() + _SECONDS_TO_ANSWER
            poll = select.poll()
            poll.register(streams, select.POLLIN)
            while not said.endswith(b"\n") and len(said) < 2**16:
                if not poll.poll(max(0, deadline - time.monotonic()) * 1000):
                    break
                if (pieces := streams.receive()) is None:
                    return None
                said += b"".join(data for _, data in pieces)
        entries = [entry.strip().rpartition(b" ") for entry in said.split(b",")]
        return {
            name.decode(errors="replace"): int(value[:20]) for name, _, value in entries if value.isdigit()
        }

    def written(self) -> int:
        """The bytes by which its files differ from its image's."""
        found = self._client.containers(filters={"id": self.id}, size=True)
        return sum(each.get("SizeRw") or 0 for each in found)

    def remove(self) -> None:
        """Returns once it is gone, with all its processes."""
        with contextlib.suppress(*ENGINE_ERRORS):
            _remove(self._client, self.id)
        with self._asking:
            streams, self._init_streams = self._init_streams, None
        if streams:
            streams.close()


def remove_orphans(is_alive: Callable[[Path], bool]) -> None:
    """Only this machine's: an owner is a path, which says nothing of other machines that share the engine."""
    with contextlib.suppress(*ENGINE_ERRORS), find_engine().connect() as client:
        ours: dict[str, Any] = {"label": f"{HOST_LABEL}={socket.gethostname()}"}

        def orphans(found: list[dict[str, Any]] | None) -> Iterator[dict[str, Any]]:
            for each in found or ():
                if (owner := each["Labels"].get(OWNER_LABEL)) and not is_alive(Path(owner)):
                    yield each

        for container in orphans(client.containers(all=True, filters=ours)):
            _remove(client, container["Id"])
        for network in orphans(client.networks(filters=ours)):
            client.remove_network(network["Id"])
        for volume in orphans(client.volumes(filters=ours)["Volumes"]):
            client.remove_volume(volume["Name"])


def _remove(client: APIClient, container: str) -> None:
    try:
        client.remove_container(container, v=True, force=True)
    except APIError as error:
        if error.status_code == 409:  # The engine is removing it already.
            with contextlib.suppress(*ENGINE_ERRORS):
                client.wait(container, timeout=60, condition="removed")
