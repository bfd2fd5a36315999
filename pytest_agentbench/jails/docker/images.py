"""Gets a jail's image: pulled by name, or built once from a Dockerfile and named after its content."""

from __future__ import annotations

import hashlib
import os
import posixpath
import stat
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from docker import APIClient
from docker.errors import NotFound
from docker.utils.build import create_archive, exclude_paths

from pytest_agentbench.errors import Unavailable, UserError
from pytest_agentbench.jails.docker.engine import ENGINE_ERRORS, explain, find_engine
from pytest_agentbench.jails.protocol import SYSTEM_PATH
from pytest_agentbench.store.file_lock import locked
from pytest_agentbench.suite.cache import cache_folder, is_offline
from pytest_agentbench.suite.discovery import SUITE_FILE, TASK_FILE
from pytest_agentbench.suite.jail import JailSettings
from pytest_agentbench.suite.textfile import MEGABYTE, read_text

_DEFAULT_IMAGE = "python:3.12-bookworm"
_BUILT = "agentbench-build"
_ANSWERS = (TASK_FILE, "validation", "solution")
_NEVER = {SUITE_FILE, ".agentbench", "__pycache__"}


@dataclass(frozen=True)
class Image:
    """What an image says of how to run in it."""

    env: dict[str, str]
    user: str
    workdir: str
    entrypoint: tuple[str, ...]

    @classmethod
    def inspect(cls, client: APIClient, name: str) -> Self:
        config = _inspect(client, name).get("Config") or {}
        env = {"PATH": SYSTEM_PATH} | dict(pair.partition("=")[::2] for pair in config.get("Env") or ())
        entrypoint = tuple(config.get("Entrypoint") or ())
        return cls(env, config.get("User") or "0", config.get("WorkingDir") or "/", entrypoint)

    def folder(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.workdir, path))


def default_image() -> str:
    return os.environ.get("AGENTBENCH_IMAGE") or _DEFAULT_IMAGE


def pinned_image(settings: JailSettings, hidden: Collection[Path]) -> str:
    """A name that changes when the content does. Two builds of one Dockerfile differ in id, but not in this."""
    try:
        with find_engine().connect() as client:
            if settings.dockerfile:
                return _build(client, settings.dockerfile, hidden)
            return pull(client, settings.image or default_image())
    except ENGINE_ERRORS as error:
        raise Unavailable(f"Docker could not get its image ({explain(error)}). Correct jail.image") from None


def other_name(pinned: str) -> str:
    """The id of an image that is pinned by its tag, and the tag of one that is pinned by its id."""
    with find_engine().connect() as client:
        found = _inspect(client, pinned)
    names = [found["Id"], *(found["RepoTags"] or ())]
    return str(next((name for name in names if name != pinned), ""))


def pull(client: APIClient, name: str) -> str:
    """The image's id. One that the engine has is not pulled again."""
    if found := _id_of(client, name):
        return found
    fix = f"Run: docker pull {name}"
    if is_offline():
        raise Unavailable(f"the image {name} is not here, and AGENTBENCH_OFFLINE is set. {fix}")
    try:
        errors = [step["error"] for step in client.pull(name, stream=True, decode=True) if "error" in step]
    except ENGINE_ERRORS as error:
        errors = [explain(error)]
    if found := _id_of(client, name):
        return found
    raise Unavailable(f"the image {name} could not be pulled ({'; '.join(errors)}). {fix}")


def _inspect(client: APIClient, name: str) -> dict[str, Any]:
    found: dict[str, Any] = client.inspect_image(name)  # type: ignore[no-untyped-call]
    return found


def _id_of(client: APIClient, name: str) -> str | None:
    try:
        return str(_inspect(client, name)["Id"])
    except NotFound:
        return None


def _build(client: APIClient, dockerfile: Path, hidden: Collection[Path]) -> str:
    if not dockerfile.is_file():
        raise UserError("jail.dockerfile names a folder. Name the Dockerfile in it.", dockerfile)
    names = _context(dockerfile, hidden)
    content = _hash(dockerfile, names)
    tag = f"{_BUILT}:{content}"
    with locked(cache_folder() / "builds" / f"{content}.lock"):
        if _id_of(client, tag):
            return tag
        log, failure = "", None
        with tempfile.TemporaryFile() as context:
            create_archive(str(dockerfile.parent), names, context)
            try:
                for step in client.build(
                    fileobj=context,
                    custom_context=True,
                    dockerfile=dockerfile.name,
                    tag=tag,
                    rm=True,
                    forcerm=True,
                    decode=True,
                ):
                    log = (log + step.get("stream", ""))[-3000:]
                    failure = step.get("error", failure)
            except ENGINE_ERRORS as error:
                failure = explain(error)
    if failure:
        raise UserError(f"its image could not be built: {failure}\n{log}".strip(), dockerfile)
    return tag


def _context(dockerfile: Path, hidden: Collection[Path]) -> list[str]:
    """The files of its folder, less what `.dockerignore` names and whatever holds an answer."""
    root = dockerfile.parent.resolve()
    ignore = root / ".dockerignore"
    lines = read_text(ignore, MEGABYTE).splitlines() if ignore.is_file() else []
    patterns = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
    paths = [root / name for name in exclude_paths(str(root), patterns, dockerfile.name)]
    secret = {path.resolve() for path in hidden}
    for folder in (root, *paths):
        if os.path.exists(folder / TASK_FILE):
            secret |= {folder / name for name in _ANSWERS}
        if os.path.exists(folder / TASK_FILE) or os.path.exists(folder / SUITE_FILE):
            secret.add(folder / ".git")
    left_out = {path.relative_to(root) for path in secret if path != root and path.is_relative_to(root)}
    names = [path.relative_to(root) for path in paths]
    return sorted(
        str(name)
        for name in names
        if _NEVER.isdisjoint(name.parts) and left_out.isdisjoint((name, *name.parents))
    )


def _hash(dockerfile: Path, names: list[str]) -> str:
    total = hashlib.sha256(os.fsencode(dockerfile.name))
    for name in names:
        path = dockerfile.parent / name
        mode = path.lstat().st_mode
        total.update(b"\0%s\0%d\0" % (os.fsencode(name), stat.S_IFMT(mode) | mode & stat.S_IXUSR))
        if stat.S_ISLNK(mode):
            total.update(os.fsencode(os.readlink(path)))
        elif stat.S_ISREG(mode):
            with path.open("rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:32]
