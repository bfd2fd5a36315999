"""What every jail is asked for, and what it answers."""

from __future__ import annotations

import os
import shutil
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

from pytest_agentbench.errors import CellFault
from pytest_agentbench.jails.layers import Layer, copy_layers
from pytest_agentbench.suite.jail import JailSettings

WORKSPACE = "/workspace"
PROJECT = "/project"
HOME = "/home/agent"
INBOX = "/agentbench"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
WRITABLE_PARTS, READ_ONLY_PART = ("home", "tmp"), "inbox"
"""The folders in a jail's `scratch`."""
_FIRST_PORT = 47801
_LISTENING = "0A"

PortForward = Callable[[socket.socket], None]
"""Serves one connection from inside the jail, on the host."""


@dataclass(frozen=True)
class JailSpec:
    """What one jail must show, hide and forward. `workspace` is the host's folder behind `/workspace`."""

    settings: JailSettings
    workspace: Path
    scratch: Path
    """A folder of this jail's own, with `home`, `tmp` and the read-only `inbox` in it."""
    mounts: Mapping[str, Path] = field(default_factory=dict)
    writable: Mapping[str, Path] = field(default_factory=dict)
    hidden: Sequence[Path] = ()
    """What must not show, even under something that does."""
    env: Mapping[str, str] = field(default_factory=dict)
    path: Sequence[str] = ()
    """Folders to put first on `PATH`."""
    forwards: Mapping[str, PortForward] = field(default_factory=dict)
    """By name, the only connections to the outside. Each is a port on the jail's loopback."""
    owner: Path | None = None
    """The scratch folder of the pytest process. Whatever outlives that folder's lock is a leftover."""
    layers: Mapping[str, Layer] = field(default_factory=dict)
    """Folders whose changes go with the jail. A jail with no overlays finds copies of them among the others."""
    shows_packages: bool = True
    """Whether the Python packages beside our own are there, in a jail that has this machine's programs."""

    @cached_property
    def home(self) -> Path:
        """The host's folder behind `/home/agent`."""
        return self.scratch / "home"

    @cached_property
    def tmp(self) -> Path:
        """The host's folder behind `/tmp`."""
        return self.scratch / "tmp"

    @cached_property
    def inbox(self) -> Path:
        """The host's folder behind `/agentbench`."""
        return self.scratch / READ_ONLY_PART


@dataclass(frozen=True)
class Completed:
    """How a command ended, and what it printed."""

    returncode: int
    stdout: str
    stderr: str
    timed_out: bool = False

    @property
    def output(self) -> str:
        """Both streams, the standard output first."""
        return "\n".join(text.rstrip("\n") for text in (self.stdout, self.stderr) if text)


class MissingImage(NamedTuple):
    """An image that a jail would have to get."""

    name: str
    dockerfile: Path | None
    """What it is built from. None if it is pulled."""


def make_parts(scratch: Path) -> None:
    for name in (*WRITABLE_PARTS, READ_ONLY_PART):
        if not os.path.isdir(folder := f"{scratch}/{name}"):
            os.makedirs(folder)


def argv_of(command: str | Sequence[str]) -> list[str]:
    return ["/bin/sh", "-c", command] if isinstance(command, str) else [str(word) for word in command]


class Jail(ABC):
    """One cell's sandbox. It starts with the first command, and keeps its processes until `stop`.

    A new kind supplies `probe`, `execute` and `stop`.
    """

    isolated: ClassVar[bool] = True
    runs_images: ClassVar[bool] = False
    python: str = "python3"
    """How to start Python inside."""

    def __init__(self, spec: JailSpec) -> None:
        if spec.layers and not self.has_overlays():
            copies = copy_layers(spec.layers, {WORKSPACE: spec.workspace}, spec.scratch)
            # In a container that is the agent's own, it may be a user whose files we could not remove.
            key = "mounts" if spec.settings.workdir else "writable"
            spec = replace(spec, **{key: getattr(spec, key) | copies})
        self.spec = spec
        self.closed = False
        """Whether its cell has ended, so that nothing may start in it."""
        make_parts(spec.scratch)

    @classmethod
    @abstractmethod
    def probe(cls) -> str:
        """Its version. Raises `Unavailable`, with the fix, if it cannot start here."""

    @classmethod
    def prepare(cls, settings: JailSettings, hidden: Collection[Path] = ()) -> JailSettings:
        """Does once what all cells share, such as building an image without the `hidden` files.

        The result is part of a task's hash.
        """
        return settings

    @classmethod
    def missing_images(cls, settings: JailSettings, hidden: Collection[Path] = ()) -> Sequence[MissingImage]:
        """Those that `prepare` would pull or build."""
        return ()

    @classmethod
    def describe_image(cls, settings: JailSettings) -> str:
        """What a run should record of a prepared image, beside `settings.image`."""
        return ""

    @classmethod
    def has_overlays(cls) -> bool:
        """Whether it shows a spec's `layers` by itself."""
        return False

    @classmethod
    def host_path(cls) -> str | None:
        """The `PATH` inside, if its programs are this machine's and not an image's."""
        return None

    @classmethod
    def missing_programs(cls, settings: JailSettings, needs: Sequence[str]) -> Sequence[str]:
        """Those of a task's `needs` that are not inside. Each is a program, or a file's whole path."""
        path = cls.host_path()
        return [
            name
            for name in needs
            if path and not (os.path.isfile(name) if name.startswith("/") else shutil.which(name, path=path))
        ]

    @classmethod
    def sweep(cls, is_alive: Callable[[Path], bool]) -> None:
        """Removes what jails of dead owners left behind."""
        return

    def run(
        self,
        command: str | Sequence[str],
        *,
        stdin: str | bytes = b"",
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        cwd: str = WORKSPACE,
        last: bool = False,
    ) -> Completed:
        """Runs a command to its end. A string goes to the shell; a list does not.

        With `last`, the jail is stopped afterwards. Raises `CellFault` if a limit is passed or the jail breaks.
        """
        if self.closed:
            raise CellFault("cancelled", "the cell has ended")
        argv = argv_of(command)
        if any("\0" in word for word in argv):
            return Completed(126, "", "a command cannot hold a NUL character\n")
        data = stdin.encode(errors="replace") if isinstance(stdin, str) else stdin
        try:
            return self.execute(argv, data, {**self.default_environment(), **(env or {})}, timeout, cwd, last)
        except BaseException:
            last = True
            raise
        finally:
            if last:
                self.stop()

    @abstractmethod
    def execute(
        self, argv: list[str], stdin: bytes, env: dict[str, str], timeout: float | None, cwd: str, last: bool
    ) -> Completed:
        """Runs `argv` inside with exactly `env`, and kills it after `timeout` seconds. Only `run` calls this.

        `last` says that `stop` follows at once.
        """

    @abstractmethod
    def stop(self) -> None:
        """Returns once every process inside is dead. Files stay, and a later command starts it again."""

    def warm_up(self) -> None:
        """Does now what would make its first command slow, so that the agent's clock does not count that."""
        return

    def start_relay(self, argv: Sequence[str]) -> None:
        """Starts a Python program of ours that needs only the jail's network, and does not wait for it."""
        self.run(["/bin/sh", "-c", '"$@" >/dev/null 2>&1 </dev/null &', "sh", *argv], timeout=60)

    def interrupt(self) -> None:
        """Ends the commands that are running, as their timeout would. Another thread calls it."""
        self.stop()

    def cpu_seconds(self) -> float:
        """What its processes have used so far, if they are not descendants of this one."""
        return 0

    def close(self) -> None:
        """Stops it for good."""
        self.closed = True
        self.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def address(self, name: str) -> str:
        """The URL inside of one of the spec's `forwards`."""
        return f"http://127.0.0.1:{self.forwarded_port(name)}"

    def python_of(self, folder: str) -> str:
        """Returns the Python of the environment in this folder of the jail, or else the jail's own."""
        own = (place for place in self.spec.layers if place.startswith(f"{folder}/"))
        virtual = (place for place in own if (self.spec.layers[place].source / "pyvenv.cfg").exists())
        return next((f"{place}/bin/python" for place in virtual), self.python)

    def inside(self, text: str) -> str:
        """Text that names the jail's fixed paths, as programs inside must see it."""
        return text

    def listening(self, port: int) -> bool:
        """Whether a process inside accepts connections on this port."""
        table = self.run(["cat", "/proc/net/tcp", "/proc/net/tcp6"], timeout=10).stdout
        rows = [line.split() for line in table.splitlines()]
        return any(row[1].endswith(f":{port:04X}") and row[3] == _LISTENING for row in rows if len(row) > 3)

    def forwarded_port(self, name: str) -> int:
        """The port on the jail's loopback whose connections must be handed to `spec.forwards[name]`."""
        return _FIRST_PORT + list(self.spec.forwards).index(name)

    def default_environment(self) -> dict[str, str]:
        """The variables that every command starts with."""
        env = {
            "PATH": ":".join(dict.fromkeys((*self.spec.path, *(self.host_path() or SYSTEM_PATH).split(":")))),
            "HOME": HOME,
            "TMPDIR": "/tmp",
            "USER": "agent",
            "LANG": "C.UTF-8",
            "TERM": "dumb",
        }
        if "proxy" in self.spec.forwards:
            proxy = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), self.address("proxy"))
            proxy["NO_PROXY"] = "127.0.0.1,localhost"
            env |= proxy | {name.lower(): value for name, value in proxy.items()}
        return env | dict(self.spec.env)
