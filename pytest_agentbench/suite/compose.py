"""A task's Compose file, as Docker's own `compose` reads it, less whatever would reach this machine."""

from __future__ import annotations

import json
import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from pytest_agentbench.errors import UserError
from pytest_agentbench.suite.textfile import MEGABYTE, read_text

MAIN = "main"
"""The service that the agent works in."""
Model = dict[str, Any]
"""In the layout of `docker compose config`."""

_LOGS = ("agent", "artifacts", "verifier")
_OF_MAIN = {
    *("build", "image", "command", "entrypoint", "environment", "user", "working_dir", "healthcheck"),
    *(
        "depends_on",
        "networks",
        "network_mode",
        "links",
        "extra_hosts",
        "hostname",
        "volumes",
        "container_name",
    ),
}
_OF_OTHERS = _OF_MAIN | {
    "init",
    "mem_limit",
    "read_only",
    "restart",
    "shm_size",
    "stdin_open",
    "tmpfs",
    "tty",
}
_WITHOUT_EFFECT = {
    "cpus",
    "deploy",
    "expose",
    "labels",
    "logging",
    "ports",
    "pull_policy",
    "stop_grace_period",
}
_OF_BUILD = {"context", "dockerfile", "args", "target", "network"}
_UNSET = re.compile(r'The \\?"(\w+)\\?" variable is not set')


def compose(*words: object, env: Mapping[str, str], stdin: str = "", timeout: float) -> tuple[int, str, str]:
    """Runs `docker compose` with none of this machine's variables, which a task's file could name."""
    kept = {name: os.environ[name] for name in ("PATH", "HOME", "DOCKER_CONFIG") if name in os.environ}
    command = ["docker", "compose", "--ansi=never", *map(str, words)]
    try:
        done = subprocess.run(
            command,
            env={**kept, **env},
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return 1, "", str(error)
    return done.returncode, done.stdout, done.stderr


def read_compose(file: Path, dockerfile: Path | None, image: str | None) -> Model:
    """`main` is built from the Dockerfile, or else runs the image, unless the file says otherwise."""
    _refuse(_outside_files(file), file)
    main: Model = {"image": image} if image and not dockerfile else {}
    if dockerfile:
        main["build"] = {"context": str(dockerfile.parent), "dockerfile": dockerfile.name}
    base = {"services": {MAIN: main}, "volumes": {f"{name}-logs": {} for name in _LOGS}}
    code, printed, said = compose(
        *(
            "--project-name=task",
            "--project-directory",
            file.parent,
            "-f",
            "-",
            "-f",
            file,
            "config",
            "--format=json",
        ),
        env=_harbors_variables(file, image),
        stdin=json.dumps(base).replace("$", "$$"),
        timeout=60,
    )
    if code and compose("version", env={}, timeout=60)[0]:
        raise UserError("it needs `docker compose`. Install Docker's Compose plugin.", file)
    if unset := _UNSET.search(said):
        raise UserError(
            f"${{{unset[1]}}} is a variable of the host, which no jail gets. Write its value.", file
        )
    if code:
        raise UserError(f"Docker Compose cannot read this: {said.strip().rstrip('.')}. Correct it.", file)
    model: Model = json.loads(printed)
    _refuse(_unsupported(model, file.parent), file)
    if "image" in main and "build" in model["services"][MAIN]:
        del model["services"][MAIN]["build"]
    model["services"] = {
        name: {
            key: value for key, value in service.items() if key in (_OF_MAIN if name == MAIN else _OF_OTHERS)
        }
        for name, service in model["services"].items()
    }
    return model


def _harbors_variables(file: Path, image: str | None) -> dict[str, str]:
    """Those that Harbor gives a task's file. Its folders of logs on the host are volumes here."""
    return {
        "CONTEXT_DIR": str(file.parent),
        "MAIN_IMAGE_NAME": image or MAIN,
        "PREBUILT_IMAGE_NAME": image or MAIN,
        "TEST_DIR": "/tests",
        "CPUS": "1",
        "MEMORY": "2G",
        **{f"HOST_{name.upper()}{'_LOGS' * (name != 'artifacts')}_PATH": f"{name}-logs" for name in _LOGS},
        **{f"ENV_{name.upper()}{'_LOGS' * (name != 'artifacts')}_PATH": f"/logs/{name}" for name in _LOGS},
    }


def _refuse(parts: Iterator[str], file: Path) -> None:
    if found := list(parts):
        raise UserError(f"{', '.join(found)} {'is' if len(found) == 1 else 'are'} not supported.", file)


def _is_in(folder: Path, name: object) -> bool:
    return isinstance(name, str) and (folder / name).resolve().is_relative_to(folder.resolve())


def _outside_files(file: Path) -> Iterator[str]:
    """Compose reads these files itself, and leaves no trace of where their values came from."""
    try:
        written = yaml.safe_load(re.sub(r"(?<=\s)!(override|reset)\b", "", read_text(file, MEGABYTE)))
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(
            f"this is not valid YAML: {' '.join(str(error).split())}. Correct it.", file
        ) from None
    if not (isinstance(written, dict) and isinstance(services := written.get("services"), dict)):
        raise UserError("a Compose file lists 'services'. Add them, or remove the file.", file)
    yield from (f"'{key}'" for key in ("include", "secrets", "configs", "models") if written.get(key))
    if not _is_in(file.parent, ".env"):
        yield "a .env that links to another folder"
    for name, service in services.items():
        keys = service if isinstance(service, dict) else {}
        yield from (f"'{key}' of service '{name}'" for key in ("extends", "label_file") if key in keys)
        listed = keys.get("env_file") or []
        for each in listed if isinstance(listed, list) else [listed]:
            path = each.get("path") if isinstance(each, dict) else each
            if re.search(r"[$~]", str(path)) or not _is_in(file.parent, path):
                yield f"the env_file {path} outside its folder"


def _unsupported(model: Model, folder: Path) -> Iterator[str]:
    for name, service in model["services"].items():
        harmless = {"init", "mem_limit", "restart", "stdin_open", "tty"} | _WITHOUT_EFFECT
        known = (_OF_MAIN if name == MAIN else _OF_OTHERS) | harmless
        parts = [
            f"'{key}'" for key, value in service.items() if value and key not in known and key[:2] != "x-"
        ]
        build, deploy = service.get("build", {}), service.get("deploy", {})
        parts += [f"'build.{key}'" for key in sorted(build.keys() - _OF_BUILD)]
        paths = [mount.get("source") for mount in service.get("volumes", ()) if mount["type"] == "bind"]
        if build:
            paths += [build["context"], os.path.join(build["context"], build.get("dockerfile", "Dockerfile"))]
        parts += [f"the path {path} outside its folder" for path in paths if not _is_in(folder, path)]
        parts += [
            f"the missing path {path}" for path in paths if _is_in(folder, path) and not os.path.exists(path)
        ]
        parts += [
            f"a mount of type '{mount['type']}'"
            for mount in service.get("volumes", ())
            if mount["type"] not in ("bind", "volume", "tmpfs")
        ]
        if not re.fullmatch("none|service:.+", mode := service.get("network_mode", "none")):
            parts.append(f"'network_mode: {mode}'")
        if deploy.get("replicas", 1) != 1 or deploy.get("resources", {}).get("reservations", {}).get(
            "devices"
        ):
            parts.append("'deploy' with replicas or devices")
        if (
            service.get("depends_on", {}).get(MAIN, {}).get("condition", "service_started")
            != "service_started"
        ):
            parts.append(f"a wait for '{MAIN}'")
        yield from (f"{part} of service '{name}'" for part in parts)
    for kind in ("network", "volume"):
        for name, keys in model.get(f"{kind}s", {}).items():
            odd = [key for key in ("external", "driver_opts", "ipam") if keys.get(key)]
            odd += ["driver"] * (keys.get("driver") not in (None, "bridge", "local"))
            yield from (f"'{key}' of {kind} '{name}'" for key in odd)


def host_names(model: Model) -> list[str]:
    """Every name by which one service can reach another."""
    names = []
    for name, service in model["services"].items():
        aliases = [
            alias for own in service.get("networks", {}).values() for alias in (own or {}).get("aliases", ())
        ]
        names += [name, *aliases, *filter(None, map(service.get, ("hostname", "container_name")))]
    return [name.lower() for name in names]
