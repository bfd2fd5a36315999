"""A Harbor task's `task.toml`, in today's spellings and the older ones."""

from __future__ import annotations

import re
import tomllib
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from pytest_agentbench.errors import UserError
from pytest_agentbench.suite.fields import Environment, Seconds, Section, Size, Text, Texts
from pytest_agentbench.suite.formats.folders import unsupported
from pytest_agentbench.suite.parsing import parse
from pytest_agentbench.suite.textfile import MEGABYTE, odd_space_fix, read_data

_UNSUPPORTED = {
    "": ("steps", "multi_step_reward_strategy", "artifacts"),
    "environment": ("gpus", "gpu_types", "tpu", "mcp_servers", "skills_dir"),
    "verifier": ("environment", "collect"),
}
_HOST_VARIABLE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")


def _default_of(value: object) -> object:
    """Harbor reads `${NAME}` from the host. No variable of the host enters our jails."""
    found = _HOST_VARIABLE.fullmatch(value) if isinstance(value, str) else None
    if found and found[2] is None:
        raise ValueError(
            f"{value} is a variable of the host, which no jail gets. Write the value, or exclude the task"
        )
    return found[2] if found else value


def _without_host(env: object) -> object:
    return {name: _default_of(value) for name, value in env.items()} if isinstance(env, dict) else env


_Variables = Annotated[Environment, BeforeValidator(_without_host)]


class _Networked(Section):
    network_mode: Literal["public", "no-network", "allowlist"] | None = None
    allowed_hosts: Texts = ()


class _Agent(_Networked):
    timeout_sec: Seconds | None = None
    user: Text | None = None


class _Verifier(_Networked):
    timeout_sec: Seconds = 600
    user: Text | None = None
    env: _Variables = Field(default={})
    environment_mode: Literal["shared", "separate"] = "shared"


class _Solution(Section):
    env: _Variables = Field(default={})


class Healthcheck(Section):
    command: Text
    interval_sec: NonNegativeFloat = 5
    timeout_sec: Seconds = 30
    start_period_sec: NonNegativeFloat = 0
    start_interval_sec: NonNegativeFloat = 5
    retries: int = 3


class _Environment(_Networked):
    build_timeout_sec: Seconds = 600
    docker_image: Text | None = None
    os: Annotated[Text, BeforeValidator(lambda name: str(name).lower())] = "linux"
    cpus: PositiveFloat | None = None
    memory_mb: PositiveInt | None = None
    memory: Size | None = None
    storage_mb: PositiveInt | None = None
    storage: Size | None = None
    env: _Variables = Field(default={})
    healthcheck: Healthcheck | None = None
    workdir: Text | None = None
    allow_internet: bool | None = None

    @property
    def network(self) -> str | None:
        """None if the task says nothing, which Harbor takes for `public`."""
        older = {True: "public", False: "no-network", None: None}[self.allow_internet]
        return self.network_mode or older


class TaskConfig(Section):
    schema_version: Text | None = None
    version: Text | None = None
    source: Text | None = None
    task: dict[str, object] = Field(default={})
    metadata: dict[str, object] = Field(default={})
    agent: _Agent = _Agent.model_construct()
    verifier: _Verifier = _Verifier.model_construct()
    environment: _Environment = _Environment.model_construct()
    solution: _Solution = _Solution.model_construct()


def read_config(file: Path) -> TaskConfig:
    text = read_data(file, MEGABYTE)
    try:
        keys = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))
        fix = (line and odd_space_fix(text, int(line[1]))) or "Correct it."
        raise UserError(f"this is not valid TOML: {error}. {fix}", file) from None
    for table, names in _UNSUPPORTED.items():
        values = keys.get(table) if table else keys
        for name in names:
            if isinstance(values, dict) and values.pop(name, None):
                raise unsupported(f"'{f'{table}.{name}'.lstrip('.')}'", file)
    config = parse(TaskConfig, keys, file)
    environment = config.environment
    if environment.os != "linux":
        raise unsupported(f"environment.os = '{environment.os}'", file)
    if config.verifier.environment_mode == "separate":
        raise unsupported("verifier.environment_mode = 'separate'", file)
    whole = (environment.network or "public", set(environment.allowed_hosts))
    for name, phase in (("agent", config.agent), ("verifier", config.verifier)):
        if phase.network_mode and (phase.network_mode, set(phase.allowed_hosts)) != whole:
            raise unsupported(f"a network of its own for one phase ({name}.network_mode)", file)
    return config
