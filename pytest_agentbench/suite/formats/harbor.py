"""Harbor's tasks, such as Terminal-Bench 2: the agent works in an image, and is checked there."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import dropwhile
from pathlib import Path
from typing import Annotated

from pydantic import Field

from pytest_agentbench.errors import UserError
from pytest_agentbench.suite.compose import Model, read_compose
from pytest_agentbench.suite.datasets import Dataset, Draft, Refused
from pytest_agentbench.suite.formats.folders import read_folders, unsupported
from pytest_agentbench.suite.formats.harbor_config import (
    TASK_FILE,
    Healthcheck,
    StepConfig,
    TaskConfig,
    read_config,
)
from pytest_agentbench.suite.formats.harbor_network import allowed_hosts, mcp_servers
from pytest_agentbench.suite.tasks import as_tags
from pytest_agentbench.suite.textfile import MEGABYTE, read_text

_LARGEST_TEXT = 64 * MEGABYTE
_UNSUPPORTED = ("tests/**/.harborignore", "solution/**/.harborignore", "steps/**/.harborignore")
_CANARY = re.compile(r"\s*(<!--.*canary.*-->|#.*canary.*)\s*", re.IGNORECASE)
_MAKE_LOGS = "mkdir -p /logs/agent /logs/artifacts /logs/verifier 2>/dev/null || true"
# Harbor grades what a solution leaves, whatever it exits with.
_FORGIVING = ("/bin/sh", "-c", '"$@" || echo "solve.sh exited with $?"', "sh")
_UNTIL_HEALTHY = 'for _ in $(seq "$2"); do timeout "$1" bash -c "$0" && exit; sleep "$3"; done; exit 1'
_USE_PREBUILT = (
    "Harbor takes the prebuilt 'docker_image', and a new build of the Dockerfile may differ from it. Add"
    " 'prebuilt: true' to the dataset to do the same."
)

Keys = dict[str, object]
_Prebuilt = Annotated[
    bool, Field(description="`harbor`: take a task's `docker_image` over its Dockerfile, as Harbor does.")
]


def read(dataset: Dataset, *, prebuilt: _Prebuilt = False) -> Iterator[Draft | Refused]:
    return read_folders(dataset, TASK_FILE, partial(_draft, dataset, prebuilt))


def _draft(dataset: Dataset, prebuilt: bool, folder: Path) -> Draft:
    config = read_config(folder / TASK_FILE)
    for found in (path for pattern in _UNSUPPORTED for path in folder.glob(pattern)):
        raise unsupported(found.name, found)
    environment = config.environment
    image, model = _image(folder, config, dataset, prebuilt)
    jail = {
        **image,
        "workdir": environment.workdir or ".",
        "user": config.agent.user,
        "cpus": environment.cpus,
        "memory": environment.memory_mb * MEGABYTE if environment.memory_mb else environment.memory,
        "disk": environment.storage_mb * MEGABYTE if environment.storage_mb else environment.storage,
        "allow": allowed_hosts(folder, config, dataset),
    }
    files = folder / "environment"
    keys: Keys = {
        "id": folder.name,
        "tags": _tags(config),
        "env": environment.env,
        "jail": _given(jail),
        "fixture": files if files.is_dir() and not (model or (files / "Dockerfile").exists()) else None,
        "mcp": mcp_servers(folder, config, model, dataset) or None,
        "skills": environment.skills_dir,
        **_setup([_MAKE_LOGS], environment.healthcheck),
    }
    if config.steps:
        keys["steps"] = [_step(folder, config, step) for step in config.steps]
        keys["checks"] = [{"steps": config.multi_step_reward_strategy or "mean"}]
    else:
        keys |= _work(folder, folder, config)
    return Draft(_given(keys), folder / TASK_FILE)


def _given(keys: Mapping[str, object]) -> Keys:
    return {name: value for name, value in keys.items() if value is not None}


def _image(folder: Path, config: TaskConfig, dataset: Dataset, prebuilt: bool) -> tuple[Keys, Model | None]:
    """The jail's keys that say what it runs in, and the services of its Compose file."""
    name, compose = config.environment.docker_image, folder / "environment/docker-compose.yaml"
    dockerfile = file if (file := folder / "environment/Dockerfile").is_file() else None
    if (misnamed := compose.with_suffix(".yml")).exists() and not compose.exists():
        raise UserError(f"Harbor reads only {compose.name}. Rename this file, or remove it.", misnamed)
    if name and dockerfile and prebuilt:
        dockerfile = None
    elif name and dockerfile:
        dataset.advice[_USE_PREBUILT] += 1
    keys: Keys = {"dockerfile": str(dockerfile)} if dockerfile else {"image": name}
    if compose.is_file():
        text = read_text(compose, MEGABYTE)
        for variable in config.environment.env:
            if re.search(rf"(?<!\$)\$\{{?{variable}\b", text):
                raise unsupported(f"${{{variable}}} from task.toml", compose)
        return keys | {"compose": str(compose)}, read_compose(
            compose, dockerfile, None if dockerfile else name
        )
    if not (name or dockerfile):
        raise UserError("it has no image. Add environment/Dockerfile, or 'docker_image'.", folder / TASK_FILE)
    return keys, None


def _work(folder: Path, own: Path, config: TaskConfig) -> Keys:
    """The prompt, check and solution. `own` is the task's folder, or a step's, which falls back on the task's."""
    verifier, tests = config.verifier, [place / "tests" for place in dict.fromkeys((folder, own))]
    test = next(
        (place / "test.sh" for place in reversed(tests) if (place / "test.sh").exists()),
        own / "tests/test.sh",
    )
    merged = {
        str(file.relative_to(place)): {"path": file}
        for place in tests
        for file in place.rglob("*")
        if file.is_file()
    }
    keys: Keys = {
        "prompt": _instruction(own / "instruction.md"),
        "timeout": config.agent.timeout_sec,
        "check_timeout": verifier.timeout_sec,
        "validation": test.parent if own == folder else merged,
        "checks": [{"harbor": _command(test, "/tests"), "user": verifier.user, "env": verifier.env}],
    }
    solve = (own if (own / "solution").is_dir() else folder) / "solution/solve.sh"
    if solve.is_file():
        variables = {"DEBIAN_FRONTEND": "noninteractive"} | config.solution.env
        words = ["env", *map("=".join, variables.items()), *_command(solve, "/solution")]
        keys |= {"solution": solve.parent, "solution_command": [*_FORGIVING, *words]}
    return keys


def _step(folder: Path, config: TaskConfig, step: StepConfig) -> Keys:
    own = folder / "steps" / step.name
    files = own / "workdir"
    return _given(
        {
            "name": step.name,
            "fixture": files if files.is_dir() else None,
            "min_reward": {"reward": least} if isinstance(least := step.min_reward, float) else least,
            **_setup(['bash "$PWD/setup.sh"'] if (files / "setup.sh").is_file() else [], step.healthcheck),
            **_work(folder, own, config.at(step)),
        }
    )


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
    named = [*map(config.metadata.get, ("difficulty", "category", "tags")), config.task.get("keywords")]
    return as_tags(
        word for value in named if value for word in (value if isinstance(value, list) else [value])
    )


def _setup(commands: list[str], check: Healthcheck | None) -> Keys:
    """The commands, and then a wait until the check passes."""
    if check is None:
        return {"setup": commands}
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
    seconds = tries * (check.timeout_sec + pause) + 10
    return {
        "setup": [*commands, wait],
        "setup_timeout": seconds if commands == [_MAKE_LOGS] else max(seconds, 300),
    }
