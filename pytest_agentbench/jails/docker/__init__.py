"""The jail that runs images: a container for each cell, through the `docker` SDK.

The SDK is slow to import, so the modules that need it are imported on first use.
"""

from __future__ import annotations

import tempfile
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_agentbench.errors import CellFault, Unavailable
from pytest_agentbench.jails.protocol import WORKSPACE, Completed, Jail, JailSpec, MissingImage, argv_of
from pytest_agentbench.suite.compose import MAIN, Model, read_compose
from pytest_agentbench.suite.jail import JailSettings

if TYPE_CHECKING:
    from pytest_agentbench.jails.docker.session import ContainerSession

_LIST_MISSING = 'for name; do command -v "$name" >/dev/null || [ -f "/$name" ] || echo "$name"; done'


class Docker(Jail):
    runs_images = True

    def __init__(self, spec: JailSpec) -> None:
        super().__init__(spec)
        self._lock = threading.Lock()
        self._session: ContainerSession | None = None

    @classmethod
    def probe(cls) -> str:
        from pytest_agentbench.jails.docker.engine import find_engine

        return f"Docker {find_engine().version}"

    @classmethod
    def prepare(cls, settings: JailSettings, hidden: Collection[Path] = ()) -> JailSettings:
        from pytest_agentbench.jails.docker.compose import pinned_project
        from pytest_agentbench.jails.docker.images import pinned_image, sources_of

        model = _services_of(settings)
        images = {name: pinned_image(source) for name, source in sources_of(settings, model, hidden).items()}
        project = pinned_project(model, images, settings) if model else None
        return settings.model_copy(update={"image": images[MAIN], "dockerfile": None, "compose": project})

    @classmethod
    def missing_images(cls, settings: JailSettings, hidden: Collection[Path] = ()) -> Sequence[MissingImage]:
        from pytest_agentbench.jails.docker.images import missing, sources_of

        return missing(sources_of(settings, _services_of(settings), hidden).values())

    @classmethod
    def describe_image(cls, settings: JailSettings) -> str:
        from pytest_agentbench.jails.docker.images import other_name

        return other_name(str(settings.image))

    @classmethod
    def missing_programs(cls, settings: JailSettings, needs: Sequence[str]) -> Sequence[str]:
        return _missing_in(str(settings.image), tuple(needs)) if needs else ()

    @classmethod
    def sweep(cls, is_alive: Callable[[Path], bool]) -> None:
        from pytest_agentbench.jails.docker.container import remove_orphans

        remove_orphans(is_alive)

    def put(self, folder: Path, place: str) -> None:
        """Copies a folder of ours into the running container, as root's. Needs `jail.workdir`."""
        self._started().put(folder, place)

    def lay(self, folder: Path) -> None:
        """Copies a folder's files into the working directory, as the agent's. Needs `jail.workdir`."""
        self._started().put(folder, None)

    def warm_up(self) -> None:
        self._started()

    def start_relay(self, argv: Sequence[str]) -> None:
        self._started().start_relay(argv)

    def run_as(
        self,
        user: str | None,
        command: str | Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        timeout: float,
    ) -> Completed:
        """Runs a command as one of the image's users, by default the image's own, with that user's home."""
        session = self._started()
        variables = {**self.default_environment(), **(env or {})}
        return session.run(argv_of(command), b"", variables, timeout, WORKSPACE, user or session.image.user)

    def execute(
        self, argv: list[str], stdin: bytes, env: dict[str, str], timeout: float | None, cwd: str, last: bool
    ) -> Completed:
        return self._started().run(argv, stdin, env, timeout, cwd)

    def default_environment(self) -> dict[str, str]:
        return self._started().adapt(super().default_environment())

    def _started(self) -> ContainerSession:
        from pytest_agentbench.jails.docker.session import ContainerSession

        with self._lock:
            if self.closed:
                raise CellFault("cancelled", "the cell has ended")
            if self._session is None:
                forwards = {
                    self.forwarded_port(name): forward for name, forward in self.spec.forwards.items()
                }
                self._session = ContainerSession(self.spec, forwards)
            return self._session

    def interrupt(self) -> None:
        if session := self._session:
            session.interrupted_at = time.monotonic()

    def cpu_seconds(self) -> float:
        return session.cpu_seconds() if (session := self._session) else 0

    def stop(self) -> None:
        with self._lock:
            session, self._session = self._session, None
        if session:
            session.end()


def _services_of(settings: JailSettings) -> Model | None:
    return read_compose(settings.compose, settings.dockerfile, settings.image) if settings.compose else None


@cache
def _missing_in(image: str, needs: tuple[str, ...]) -> tuple[str, ...]:
    with tempfile.TemporaryDirectory(prefix="agentbench-probe-") as folder:
        jail = Docker(JailSpec(JailSettings(image=image), Path(folder), Path(folder), owner=Path(folder)))
        try:
            done = jail.run(["/bin/sh", "-c", _LIST_MISSING, "sh", *needs], timeout=60, last=True)
        except CellFault as fault:
            raise Unavailable(fault.detail) from None
    return tuple(done.stdout.splitlines())
