"""A worker's view of the run: whom to ask, and where to put files."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pytest_agentbench.run.controller import Controller
from pytest_agentbench.run.coordinator import GATEWAY_SOCKET, Coordinator
from pytest_agentbench.store import trees

_PIECE = 4 * 2**20


@dataclass(frozen=True)
class Site:
    """On the controller's machine, where files go straight into the run's folder."""

    controller: Controller
    coordinator: Coordinator
    scratch: Path
    folder: Path
    seed: int

    @property
    def gateway(self) -> Path:
        return self.scratch / GATEWAY_SOCKET

    def path(self, name: PurePosixPath) -> Path:
        return self.folder / name

    def send(self, folder: PurePosixPath, names: Iterable[str]) -> None:
        """Returns once those of these files that exist are in the run's folder."""

    def fetch(self, folder: PurePosixPath, names: Iterable[str]) -> None:
        """Returns once those of these files that the run has are at their `path`."""

    def forget(self, name: PurePosixPath) -> None:
        """Drops any local copy."""


class RemoteSite(Site):
    """On another machine, where files are written nearby and then sent."""

    def path(self, name: PurePosixPath) -> Path:
        return self.scratch / "outbox" / name

    def send(self, folder: PurePosixPath, names: Iterable[str]) -> None:
        for name in map(folder.joinpath, names):
            if self.path(name).is_file():
                with self.path(name).open("rb") as file:
                    piece = None
                    while piece != b"":
                        offset, piece = file.tell(), file.read(_PIECE)
                        self.controller.store(name, offset, piece)

    def fetch(self, folder: PurePosixPath, names: Iterable[str]) -> None:
        for name in map(folder.joinpath, names):
            offset = 0
            while piece := self.controller.fetch(name, offset, _PIECE):
                self.path(name).parent.mkdir(parents=True, exist_ok=True)
                with self.path(name).open("ab" if offset else "wb") as file:
                    offset += file.write(piece)

    def forget(self, name: PurePosixPath) -> None:
        trees.remove(self.path(name))
