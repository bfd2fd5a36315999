"""The services beside a jail, run by Docker's own `compose` on networks that lead nowhere else.

Compose's `main` only holds that service's network and volumes. The jail's own container takes them over.
"""

from __future__ import annotations

import contextlib
import json
import secrets
import socket
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_agentbench.errors import CellFault
from pytest_agentbench.jails.docker.container import HOST_LABEL, OWNER_LABEL
from pytest_agentbench.jails.docker.engine import Engine
from pytest_agentbench.jails.docker.images import Image
from pytest_agentbench.jails.docker.layout import ROOTS_CAPABILITIES
from pytest_agentbench.store import trees
from pytest_agentbench.store.hashing import digest, path_hash
from pytest_agentbench.suite.cache import cache_folder
from pytest_agentbench.suite.compose import MAIN, Model, compose, host_names
from pytest_agentbench.suite.jail import JailSettings
from pytest_agentbench.text import clip

_SECONDS = 900
_FILE = "compose.json"
_OWN_MAIN = "x-main"
_RUN_BY_US = ("command", "entrypoint", "environment", "user", "working_dir", "healthcheck")
_LABELS = {OWNER_LABEL: "${AGENTBENCH_OWNER}", HOST_LABEL: "${AGENTBENCH_HOST}"}
# An internal network still reaches the host, unless the host has no address on it.
_CLOSED = {
    "internal": True,
    "driver_opts": {"com.docker.network.bridge.inhibit_ipv4": "true"},
    "enable_ipv6": False,
}


def pinned_project(model: Model, images: Mapping[str, str], limits: JailSettings) -> Path:
    """A Compose file that changes when any image or mounted file does, with a copy of each such file."""
    mounted: dict[str, Path] = {}
    services = {
        name: _confined(keys, images[name], limits, mounted) for name, keys in model["services"].items()
    }
    main = services[MAIN]
    project = {
        _OWN_MAIN: {key: value for key in _RUN_BY_US if (value := main.pop(key, None)) is not None},
        "services": services,
        "networks": {name: _CLOSED | {"labels": _LABELS} for name in model.get("networks", ())},
        "volumes": {name: {"labels": _LABELS} for name in model.get("volumes", ())},
    }
    main |= {
        "entrypoint": ["/bin/sh", "-c", "while sleep 3600; do :; done"],
        "healthcheck": {"disable": True},
    }
    folder = cache_folder() / "compose" / digest(project)[:32]
    if not folder.exists():
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
            draft = trees.make_folder(Path(temporary, "project"))
            (draft / _FILE).write_text(json.dumps(project, sort_keys=True))
            for name, source in mounted.items():
                trees.lay(source, draft, name)
            with contextlib.suppress(OSError):  # Another worker was first.
                draft.rename(folder)
    return folder / _FILE


def _confined(keys: Model, image: str, limits: JailSettings, mounted: dict[str, Path]) -> Model:
    service = {key: value for key, value in keys.items() if key not in ("build", "container_name")}
    service["volumes"] = [dict(mount) for mount in keys.get("volumes", ())]
    for mount in service["volumes"]:
        if mount["type"] == "bind":
            source = Path(mount["source"]).resolve()
            mounted[name := path_hash(source)] = source
            mount |= {"source": f"./{name}", "read_only": True, "bind": {}}
    if "network_mode" not in keys:
        service["dns"] = ["127.0.0.1"]  # Older engines would ask the host's resolver.
        alias = [keys["container_name"]] if "container_name" in keys else []
        service["networks"] = {
            name: {"aliases": [*(own or {}).get("aliases", ()), *alias]}
            for name, own in keys["networks"].items()
        }
    return {
        "mem_limit": str(limits.memory),
        **service,
        "image": image,
        "pull_policy": "never",
        "labels": _LABELS,
        "pids_limit": limits.processes,
        "cap_drop": ["ALL"],
        "cap_add": ROOTS_CAPABILITIES,
        "security_opt": ["no-new-privileges"],
    }


class ComposeProject:
    """One cell's. `stop` may be called whether or not they started."""

    def __init__(self, file: Path, engine: Engine, owner: Path | None) -> None:
        project = json.loads(file.read_text())
        self._main: Model = json.loads(json.dumps(project[_OWN_MAIN]).replace("$$", "$"))
        self.env: dict[str, str] = {
            name: value for name, value in self._main.get("environment", {}).items() if value is not None
        }
        self.host_names = host_names(project)
        self._file, self._project = file, f"agentbench-{secrets.token_hex(6)}"
        self._variables = {
            "DOCKER_HOST": engine.address,
            "AGENTBENCH_OWNER": str(owner or ""),
            "AGENTBENCH_HOST": socket.gethostname(),
        }

    def start(self) -> dict[str, Any]:
        """Waits until they are healthy. Gives the options that make a container `main`."""
        code, _, said = self._compose("up", "--detach", "--wait")
        if code:
            logs = self._compose("logs", "--tail=20")[1]
            raise CellFault("setup", f"its services did not start\n{clip(logs, 1200)}\n{said[-600:]}".strip())
        holder = f"{self._project}-{MAIN}-1"
        return {"network_mode": f"container:{holder}", "volumes_from": [holder]}

    def as_main(self, image: Image) -> Image:
        """The image, with what the file says of how to run it."""
        main = self._main
        return replace(
            image,
            env=image.env | self.env,
            user=main.get("user", image.user),
            workdir=main.get("working_dir", image.workdir),
            entrypoint=tuple(main.get("entrypoint", image.entrypoint)),
            command=tuple(main.get("command", ())),
        )

    def health_test(self) -> list[str]:
        """The command that says whether `main` is ready, if it has one."""
        check = self._main.get("healthcheck", {})
        kind, *words = ["NONE"] if check.get("disable") else check.get("test") or ["NONE"]
        return ["/bin/sh", "-c", *words] if kind == "CMD-SHELL" else words

    def stop(self) -> None:
        self._compose("down", "--volumes", "--timeout=0")

    def _compose(self, *words: str) -> tuple[int, str, str]:
        return compose("-p", self._project, "-f", self._file, *words, env=self._variables, timeout=_SECONDS)
