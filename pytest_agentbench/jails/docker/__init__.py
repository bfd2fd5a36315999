"""The jail that runs images: a container for each cell, through the `docker` SDK.

The SDK is slow to import, so the modules that need it are imported on first use.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_agentbench.errors import CellFault
from pytest_agentbench.jails.protocol import WORKSPACE, Completed, Jail, JailSpec
from pytest_agentbench.suite.jail import JailSettings

if TYPE_CHECKING:
    from pytest_agentbench.jails.docker.session import Session


class Docker(Jail):
    runs_images = True

    def __init__(self, spec: JailSpec) -> None:
        super().__init__(spec)
        self._lock = threading.Lock()
        self._session: Session | None = None

    @classmethod
    def probe(cls) -> str:
        from pytest_agentbench.jails.docker.engine import find_engine

        return f"Docker {find_engine().version}"

    @classmethod
    def prepare(cls, settings: JailSettings, hidden: Collection[Path] = ()) -> JailSettings:
        from pytest_agentbench.jails.docker.images import pinned_image

        return settings.model_copy(update={"image": pinned_image(settings, hidden), "dockerfile": None})

    @classmethod
    def describe_image(cls, settings: JailSettings) -> str:
        from pytest_agentbench.jails.docker.images import other_name

        return other_name(str(settings.image))

    @classmethod
    def sweep(cls, is_alive: Callable[[Path], bool]) -> None:
        from pytest_agentbench.jails.docker.container import remove_orphans

        remove_orphans(is_alive)

    def put(self, folder: Path, place: str) -> None:
        """Copies a folder of ours into the running container, as root's. Needs `jail.workdir`."""
        self._started().put(folder, place)

    def run_as(
        self, user: str | None, argv: Sequence[str], *, env: Mapping[str, str], timeout: float
    ) -> Completed:
        """Runs a command as one of the image's users, by default the image's own, with that user's home."""
        session = self._started()
        env = self._environment() | dict(env)
        return session.run(argv, b"", env, timeout, WORKSPACE, session.image.user if user is None else user)

    def _execute(
        self, argv: list[str], stdin: bytes, env: dict[str, str], timeout: float | None, cwd: str, last: bool
    ) -> Completed:
        return self._started().run(argv, stdin, env, timeout, cwd)

    def _environment(self) -> dict[str, str]:
        return self._started().adapt(super()._environment())

    def _started(self) -> Session:
        from pytest_agentbench.jails.docker.session import Session

        with self._lock:
            if self._closed:
                raise CellFault("cancelled", "the cell has ended")
            if self._session is None:
                doors = {self._port(name): door for name, door in self.spec.doors.items()}
                self._session = Session(self.spec, doors)
            return self._session

    def stop(self) -> None:
        with self._lock:
            session, self._session = self._session, None
        if session:
            session.end()
