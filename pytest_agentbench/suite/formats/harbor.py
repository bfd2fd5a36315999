"""Harbor's tasks, such as Terminal-Bench 2: the agent works in an image, and is checked there."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import dropwhile
from pathlib import Path

from pytest_agentbench.errors import UserError
from pytest_agentbench.suite.datasets import Dataset, Draft, Refused
from pytest_agentbench.suite.formats.folders import read_folders, unsupported
from pytest_agentbench.suite.formats.harbor_config import Healthcheck, TaskConfig, read_config
from pytest_agentbench.suite.tasks import RESERVED_TAGS
from pytest_agentbench.suite.textfile import MEGABYTE, read_text

_FILE = "task.toml"
_LARGEST_TEXT = 64 * MEGABYTE
_UNSUPPORTED = ("environment/docker-compose.y*ml", "tests/**/.harborignore", "solution/**/.harborignore")
_CANARY = re.compile(r"\s*(<!--.*canary.*-->|#.*canary.*)\s*", re.IGNORECASE)
_DOWNLOADS = re.compile(
    r"^[^#\n]*?\b((?:apt-get|apt|apk|dnf|yum|pip3?|npm|uv) +(?:-\S+ +)*(?:install|add|update)\b(?!.*--no-index)"
    r"|uvx\b|(?:curl|wget|git clone) .*https?://(?!localhost|127\.|0\.0\.0\.0)[\w-]+\.[a-z]\S*)",
    re.MULTILINE,
)
_MAKE_LOGS = "mkdir -p /logs/agent /logs/artifacts /logs/verifier 2>/dev/null || true"
# Harbor grades what a solution leaves, whatever it exits with.
_FORGIVING = ("/bin/sh", "-c", '"$@" || echo "solve.sh exited with $?"', "sh")
_UNTIL_HEALTHY = 'for _ in $(seq "$2"); do timeout "$1" bash -c "$0" && exit; sleep "$3"; done; exit 1'


def read(dataset: Dataset) -> Iterator[Draft | Refused]:
    return read_folders(
        dataset,
        _FILE,
        lambda folder: Draft(_keys(folder, read_config(folder / _FILE), dataset), folder / _FILE),
    )


def _keys(folder: Path, config: TaskConfig, dataset: Dataset) -> dict[str, object]:
    for found in (path for pattern in _UNSUPPORTED for path in folder.glob(pattern)):
        raise unsupported(found.name, found)
    environment, verifier = config.environment, config.verifier
    test, solve = folder / "tests/test.sh", folder / "solution/solve.sh"
    jail = {
        "workdir": environment.workdir or ".",
        "user": config.agent.user,
        "cpus": environment.cpus,
        "memory": environment.memory_mb * MEGABYTE if environment.memory_mb else environment.memory,
        "disk": environment.storage_mb * MEGABYTE if environment.storage_mb else environment.storage,
        "allow": _hosts(folder, config, dataset),
    }
    keys: dict[str, object] = {
        "id": folder.name,
        "prompt": _instruction(folder / "instruction.md"),
        "tags": _tags(config),
        "env": environment.env,
        "setup": [_MAKE_LOGS],
        "timeout": config.agent.timeout_sec,
        "check_timeout": verifier.timeout_sec,
        "validation": test.parent,
        "checks": [{"harbor": _command(test, "/tests"), "user": verifier.user, "env": verifier.env}],
    }
    if (dockerfile := folder / "environment/Dockerfile").is_file():
        jail["dockerfile"] = str(dockerfile)
    elif environment.docker_image:
        jail["image"] = environment.docker_image
        keys["fixture"] = dockerfile.parent if dockerfile.parent.is_dir() else None
    else:
        raise UserError("it has no image. Add environment/Dockerfile, or 'docker_image'.", folder / _FILE)
    if solve.is_file():
        variables = {"DEBIAN_FRONTEND": "noninteractive"} | config.solution.env
        words = ["env", *map("=".join, variables.items()), *_command(solve, "/solution")]
        keys |= {"solution": solve.parent, "solution_command": [*_FORGIVING, *words]}
    if environment.healthcheck:
        keys |= _wait_for(environment.healthcheck)
    keys["jail"] = {name: value for name, value in jail.items() if value is not None}
    return {name: value for name, value in keys.items() if value is not None}


def _instruction(file: Path) -> str:
    """Without the lines at its top that mark it for those who filter training data."""
    lines = dropwhile(_CANARY.fullmatch, read_text(file, _LARGEST_TEXT).split("\n"))
    return "\n".join(dropwhile(lambda line: not line.strip(), lines))


def _command(script: Path, place: str) -> list[str]:
    """What the kernel would run, had the script the right to be executed."""
    first = read_text(script, _LARGEST_TEXT).partition("\n")[0]
    with script.open("rb") as file:
        if file.readline().endswith(b"\r\n"):
            raise UserError("its lines end in CRLF, which no shell reads. Save it with LF.", script)
    interpreter = first[2:].strip().split(maxsplit=1) if first.startswith("#!") else []
    return [*(interpreter or ["bash"]), f"{place}/{script.name}"]


def _tags(config: TaskConfig) -> list[str]:
    named = [config.metadata.get(name) for name in ("difficulty", "category", "tags")]
    words = [word for value in (*named, config.task.get("keywords")) if value for word in _items(value)]
    tags = [re.sub(r"[\s():]+", "-", str(word)).strip("-_") for word in words]
    return list(dict.fromkeys(f"{tag}-task" if tag in RESERVED_TAGS else tag for tag in tags if tag))


def _items(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _wait_for(check: Healthcheck) -> dict[str, object]:
    pause = max(check.interval_sec, 0.1)
    tries = max(check.retries, 1) + math.ceil(check.start_period_sec / pause)
    wait = [
        "/bin/sh",
        "-c",
        _UNTIL_HEALTHY,
        check.command,
        f"{check.timeout_sec:g}",
        str(tries),
        f"{pause:g}",
    ]
    return {"setup": [_MAKE_LOGS, wait], "setup_timeout": tries * (check.timeout_sec + pause) + 10}


def _hosts(folder: Path, config: TaskConfig, dataset: Dataset) -> tuple[str, ...] | None:
    """What the task may reach, or None for all that the suite allows. Only the suite can open the network."""
    environment, file = config.environment, folder / _FILE
    if environment.allowed_hosts and environment.network != "allowlist":
        raise UserError("'allowed_hosts' needs network_mode = \"allowlist\". Add it.", file)
    if environment.network in ("no-network", "allowlist"):
        hosts = tuple(host.lower().rstrip(".") for host in environment.allowed_hosts)
        for host in hosts:
            if "/" in host or ":" in host:
                raise unsupported(f"the address '{host}' in 'allowed_hosts'", file)
        rules = dataset.allowed_hosts
        if lacking := [host for host in hosts if not any(fnmatchcase(host, rule.lower()) for rule in rules)]:
            raise UserError(
                f"it needs the network. Add {json.dumps(lacking)} to the suite's jail.allow.", file
            )
        return hosts
    # Offline, a check that cannot install its tools would write 0, and blame the agent.
    download = _DOWNLOADS.search(read_text(folder / "tests/test.sh", _LARGEST_TEXT))
    if not dataset.allowed_hosts and (download or environment.network):
        why = f"tests/test.sh runs '{download[1]}'" if download else "it asks for an open one"
        fix = 'Add the hosts to the suite\'s jail.allow, or ["*"] for every public host.'
        raise UserError(f"it needs the network: {why}. {fix}", file)
    return None
