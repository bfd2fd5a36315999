"""Under `jail.workdir` the agent has the whole container, and our folders are copied rather than mounted."""

from __future__ import annotations

import io
import tarfile
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from stat import S_ISREG

from docker import APIClient
from docker.errors import NotFound

from pytest_agentbench.jails.docker.images import Image
from pytest_agentbench.jails.protocol import HOME, JailSpec
from pytest_agentbench.store import trees

_LARGEST_OUTPUT = 64 * 2**20
_MAKE_FOLDER = '[ -d "$0" ] || { mkdir -p "$0" && chown "$1" "$0"; }'
# As `docker run IMAGE sleep infinity` would. Waits a while for it to hand over, which a supervisor never does.
_ENTRYPOINT = """
mark=/dev/shm/.entered
(cd "$0"; "$@" sh -c ": >$mark; exec sleep infinity"; : >$mark) </dev/null >/dev/null 2>&1 &
for _ in $(seq 100); do [ -e $mark ] && break; sleep 0.1; done
"""
_COMMAND = 'cd "$0"; "$@" </dev/null >/dev/null 2>&1 &'


class FileSync:
    def __init__(
        self, spec: JailSpec, image: Image, client: APIClient, container: str, script: Callable[..., str]
    ) -> None:
        """`script` runs a shell script as a user, with arguments, and gives its output."""
        self._spec, self._image = spec, image
        self._client, self._container, self._script = client, container, script
        self._sent: dict[str, tuple[int, int]] = {}
        self.workdir = image.folder(spec.settings.workdir or ".")

    def copy_in(self, env: Mapping[str, str]) -> None:
        """Then starts what the image runs, with these variables."""
        if (
            any(self._spec.workspace.iterdir())
            or self.workdir != self._image.workdir
            or self._spec.settings.compose
        ):
            self._copy_to_agent(self._spec.workspace, self.workdir)
        image, variables = self._image, ["env", *map("=".join, env.items())]
        if image.command:
            self._script(_COMMAND, image.user, image.workdir, *variables, *image.entrypoint, *image.command)
        elif image.entrypoint:
            self._script(_ENTRYPOINT, image.user, image.workdir, *variables, *image.entrypoint)

    def lay(self, folder: Path) -> None:
        self._copy_to_agent(folder, self.workdir)

    def send_home(self) -> None:
        """Copies what the arm or the agent's driver has written there since the last command."""
        now = self._home()
        if changed := [name for name, entry in now.items() if self._sent.get(name) != entry]:
            self._copy_to_agent(self._spec.home, HOME, changed)
        self._sent = now

    def fetch_outputs(self) -> None:
        """A driver makes an empty file in the home where it expects its program to write."""
        for name, found in list(trees.walk(self._spec.home)):
            if S_ISREG(found.st_mode) and not found.st_size and (content := self._get(f"{HOME}/{name}")):
                trees.write_file(self._spec.home, name, content)
                self._sent = self._home()

    def put(
        self, folder: Path, place: str, owner: tuple[int, int] = (0, 0), names: list[str] | None = None
    ) -> None:
        def owned(member: tarfile.TarInfo) -> tarfile.TarInfo:
            member.uid, member.gid = owner
            member.uname = member.gname = ""
            return member

        with tempfile.TemporaryFile() as file:
            with tarfile.open(fileobj=file, mode="w") as archive:
                for name in names or [name for name, _ in trees.walk(folder)]:
                    archive.add(folder / name, name, recursive=False, filter=owned)
            file.seek(0)
            self._client.put_archive(self._container, place, file)

    @cached_property
    def _agent(self) -> tuple[int, int]:
        uid, gid = self._script("id -u; id -g", self._spec.settings.user or self._image.user).split()
        return int(uid), int(gid)

    def _copy_to_agent(self, folder: Path, place: str, names: list[str] | None = None) -> None:
        self._script(_MAKE_FOLDER, "0", place, ":".join(map(str, self._agent)))
        self.put(folder, place, self._agent, names)

    def _home(self) -> dict[str, tuple[int, int]]:
        return {name: (found.st_ctime_ns, found.st_size) for name, found in trees.walk(self._spec.home)}

    def _get(self, path: str) -> bytes | None:
        packed = io.BytesIO()
        with suppress(NotFound, tarfile.TarError):
            for chunk in self._client.get_archive(self._container, path)[0]:
                if packed.write(chunk) and packed.tell() > _LARGEST_OUTPUT:
                    return None
            packed.seek(0)
            with tarfile.open(fileobj=packed, mode="r:") as archive:
                member = archive.next()
                if member and member.isfile() and (content := archive.extractfile(member)):
                    return content.read()
        return None
