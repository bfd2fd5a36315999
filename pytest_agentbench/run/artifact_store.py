"""How a worker's files get into the run's folder, and out of it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pytest_agentbench.run.calls import ControllerCalls
from pytest_agentbench.store import trees

_PIECE = 4 * 2**20


@dataclass(frozen=True)
class ArtifactStore:
    """On the controller's machine, where files go straight into the run's folder."""

    folder: Path

    def path(self, name: PurePosixPath) -> Path:
        return self.folder / name

    def send(self, folder: PurePosixPath, names: Iterable[str]) -> None:
        """Returns once those of these files that exist are in the run's folder."""

    def fetch(self, folder: PurePosixPath, names: Iterable[str]) -> None:
        """Returns once those of these files that the run has are at their `path`."""

    def forget(self, name: PurePosixPath) -> None:
        """Drops any local copy."""


@dataclass(frozen=True)
class RemoteArtifactStore(ArtifactStore):
    """On another machine, where files are written nearby and then sent."""

    outbox: Path
    controller: ControllerCalls

    def path(self, name: PurePosixPath) -> Path:
        return self.outbox / name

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
