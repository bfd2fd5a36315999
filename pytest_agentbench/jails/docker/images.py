"""Gets a jail's images: pulled by name, or built once from a Dockerfile and named after its content."""

from __future__ import annotations

import os
import posixpath
import sys
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from docker import APIClient
from docker.errors import NotFound
from docker.utils.build import create_archive

from pytest_agentbench.errors import Unavailable, UserError
from pytest_agentbench.jails.docker.builds import Build
from pytest_agentbench.jails.docker.engine import ENGINE_ERRORS, explain, find_engine
from pytest_agentbench.jails.protocol import SYSTEM_PATH, MissingImage
from pytest_agentbench.store.file_lock import locked
from pytest_agentbench.store.hashing import digest
from pytest_agentbench.suite.cache import cache_folder, is_offline
from pytest_agentbench.suite.compose import MAIN, Model
from pytest_agentbench.suite.jail import JailSettings
from pytest_agentbench.text import for_terminal

_DEFAULT_IMAGE = "python:3.12-bookworm"
_PROGRESS_SECONDS = 5


@dataclass(frozen=True)
class Image:
    """What an image says of how to run in it."""

    env: dict[str, str]
    user: str
    workdir: str
    entrypoint: tuple[str, ...]
    command: tuple[str, ...] = ()
    """Only a Compose file's. An image's own is never run."""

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


def sources_of(
    settings: JailSettings, model: Model | None, hidden: Collection[Path]
) -> dict[str, Build | str]:
    """By service, the build or the name of its image. A jail with no Compose file is `main` alone."""
    if model:
        return {
            name: Build.of_service(keys["build"], hidden) if "build" in keys else keys["image"]
            for name, keys in model["services"].items()
        }
    if file := settings.dockerfile:
        return {MAIN: Build(file, file.parent, hidden)}
    return {MAIN: settings.image or default_image()}


def missing(sources: Iterable[Build | str]) -> list[MissingImage]:
    with find_engine().connect() as client:
        return [
            MissingImage(each, None) if isinstance(each, str) else MissingImage(each.tag, each.dockerfile)
            for each in sources
            if not _id_of(client, each if isinstance(each, str) else each.tag)
        ]


def pinned_image(source: Build | str) -> str:
    """A name that changes when the content does. Two builds of one Dockerfile differ in id, but not in this."""
    try:
        with find_engine().connect() as client:
            return pull(client, source) if isinstance(source, str) else _build(client, source)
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
    with locked(cache_folder() / "builds" / f"{digest(name)[:32]}.lock"):
        try:
            steps = () if _id_of(client, name) else client.pull(name, stream=True, decode=True)
            errors = "; ".join(step["error"] for step in _with_progress(steps) if "error" in step)
        except ENGINE_ERRORS as error:
            errors = explain(error)
    if found := _id_of(client, name):
        return found
    _refuse_full_disk(client, errors, f"pulling {name}")
    raise Unavailable(f"the image {name} could not be pulled ({errors}). {fix}")


def _inspect(client: APIClient, name: str) -> dict[str, Any]:
    found: dict[str, Any] = client.inspect_image(name)  # type: ignore[no-untyped-call]
    return found


def _id_of(client: APIClient, name: str) -> str | None:
    try:
        return str(_inspect(client, name)["Id"])
    except NotFound:
        return None


def _build(client: APIClient, build: Build) -> str:
    with locked(cache_folder() / "builds" / f"{build.tag.partition(':')[2]}.lock"):
        if _id_of(client, build.tag):
            return build.tag
        log, failure = "", None
        with tempfile.TemporaryFile() as context:
            try:
                create_archive(str(build.context), build.names, context)
                steps = client.build(
                    fileobj=context,
                    custom_context=True,
                    dockerfile=os.path.relpath(build.dockerfile, build.context),
                    tag=build.tag,
                    buildargs=dict(build.arguments),
                    target=build.target,
                    rm=True,
                    forcerm=True,
                    decode=True,
                )
                for step in _with_progress(steps):
                    log = (log + step.get("stream", ""))[-3000:]
                    failure = step.get("error", failure)
            except ENGINE_ERRORS as error:
                failure = explain(error)
    if failure:
        _refuse_full_disk(client, f"{failure}\n{log}", "building this image", build.dockerfile)
        raise UserError(f"its image could not be built: {failure}\n{log}".strip(), build.dockerfile)
    return build.tag


def _with_progress(steps: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Says every few seconds how far a pull or a build has come. A quick one says nothing."""
    layers: dict[str, tuple[int, int]] = {}
    state, said_at = "", time.monotonic()
    for step in steps:
        if step.get("status") == "Downloading" and (detail := step.get("progressDetail")):
            layers[step["id"]] = detail.get("current", 0), detail.get("total", 0)
            done, whole = (sum(column) / 1e6 for column in zip(*layers.values(), strict=True))
            state = f"downloaded {done:,.0f} of at least {max(done, whole):,.0f} MB"
        elif step.get("status") == "Extracting":
            state = "unpacking"
        elif step.get("stream", "").startswith("Step "):
            state = step["stream"].strip()[:100]
        if state and time.monotonic() > said_at + _PROGRESS_SECONDS:
            print(for_terminal(f"  {state}"), file=sys.stderr, flush=True)
            said_at = time.monotonic()
        yield step


def _refuse_full_disk(client: APIClient, said: str, doing: str, file: Path | None = None) -> None:
    if "no space left on device" in said.lower():
        raise UserError(
            f"a disk became full while Docker was {doing}. No cell has run, and the images so far are kept. Make room"
            f" in {client.info()['DockerRootDir']} (`docker system df` shows what takes it), or run fewer tasks"
            " with 'sample' or -k.",
            file,
        )
