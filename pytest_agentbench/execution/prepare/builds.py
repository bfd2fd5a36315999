"""What is built once in a jail, and cached by content for all workers and later runs."""

from __future__ import annotations

import fcntl
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from pytest_agentbench.errors import CellFault, UserError
from pytest_agentbench.jails.choice import Chosen
from pytest_agentbench.jails.protocol import Jail
from pytest_agentbench.jails.services import shell_text
from pytest_agentbench.store import trees
from pytest_agentbench.store.file_lock import locked
from pytest_agentbench.store.hashing import digest
from pytest_agentbench.suite.cache import cache_folder
from pytest_agentbench.suite.fields import Command
from pytest_agentbench.suite.jail import JailSettings
from pytest_agentbench.text import clip, for_terminal

DONE = "done"
"""The file that says that a build is whole. It holds what the build returned."""
_SECONDS = 1800
_in_use: dict[Path, IO[bytes]] = {}


class BuildJail(NamedTuple):
    """The kind of jail that builds run in, and that cells will use them in."""

    chosen: Chosen
    settings: JailSettings
    """As the kind's `prepare` returned them."""
    hidden: Sequence[Path]
    scratch: Path


def cached_build(jail: BuildJail, identity: object, title: str, make: Callable[[Path], str]) -> Path:
    """Returns the folder that `make` has filled for this identity, now or earlier."""
    on_host = jail.chosen.kind.host_path() and [os.path.realpath(sys.executable), sys.version_info[:2]]
    name = digest([identity, jail.chosen.name, on_host or jail.settings.image])[:24]
    folder = cache_folder() / "builds" / name
    with locked(folder.with_suffix(".lock")):
        if folder not in _in_use:  # For as long as this process lives, `clean` leaves it.
            _in_use[folder] = folder.with_suffix(".used").open("wb")
            fcntl.flock(_in_use[folder], fcntl.LOCK_SH)
        if not (folder / DONE).exists():
            trees.remove(folder)
            folder.mkdir(mode=0o700)
            _say(f"building {title}")
            began = time.monotonic()
            try:
                (folder / "draft").write_text(make(folder))
            except BaseException:
                trees.remove(folder)
                raise
            (folder / "draft").replace(folder / DONE)
            _say(f"built in {time.monotonic() - began:.0f} s. Later runs use it again")
    return folder


def run_steps(jail: Jail, commands: Sequence[Command], cwd: str, title: str, hint: Callable[[], str]) -> None:
    """Raises `UserError`, with the output, at the first command that fails."""
    for command in commands:
        try:
            done = jail.run(command, cwd=cwd, timeout=_SECONDS)
        except CellFault as fault:
            raise UserError(f"{title} failed: {fault.detail}") from None
        if done.returncode:
            ending = "timed out" if done.timed_out else f"exited with {done.returncode}"
            said = f"{title} {ending} at {shell_text(command)!r}. {hint()}".strip()
            raise UserError(f"{said}\n{clip(done.output, 6000)}".strip())


def remove_builds(keep: int) -> Iterator[int]:
    """Removes all but the `keep` that were used last and those in use. Yields the bytes of each that it removes."""
    marks = sorted((cache_folder() / "builds").glob("*.used"), key=os.path.getmtime, reverse=True)
    for mark in [mark for mark in marks if mark.with_suffix("").exists()][keep:]:
        with mark.open("rb") as file, suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            folder = mark.with_suffix("")
            (folder / DONE).unlink(missing_ok=True)
            size = sum(found.st_size for _, found in trees.walk(folder))
            trees.remove(folder)
            yield size


def _say(line: str) -> None:
    print(for_terminal(f"agentbench: {line}"), file=sys.stderr, flush=True)
