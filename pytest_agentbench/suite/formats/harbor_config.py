"""A Harbor task's `task.toml`, in today's spellings and the older ones."""

from __future__ import annotations

import re
import tomllib
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from pytest_agentbench.errors import UserError
from pytest_agentbench.suite.fields import Seconds, Section, Size, Text, Texts, Url, Variables, overlay
from pytest_agentbench.suite.formats.folders import unsupported
from pytest_agentbench.suite.parsing import parse
from pytest_agentbench.suite.textfile import MEGABYTE, odd_space_fix, read_data

TASK_FILE = "task.toml"
_UNSUPPORTED = {"environment": ("gpus", "gpu_types", "tpu"), "verifier": ("environment", "collect")}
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


_Variables = Annotated[Variables, BeforeValidator(_without_host)]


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


class _McpServer(Section):
    name: Text
    transport: Literal["sse", "streamable-http", "http", "stdio"] = "sse"
    url: Url | None = None
    command: Text | None = None
    args: Texts = ()
    headers: dict[Text, Text] = Field(default={})

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        if not getattr(self, key := "command" if self.transport == "stdio" else "url"):
            raise ValueError(f"a server with the transport '{self.transport}' needs '{key}'. Add it")
        return self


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
    mcp_servers: tuple[_McpServer, ...] = ()
    skills_dir: Text | None = None

    @property
    def network(self) -> str | None:
        """None if the task says nothing, which Harbor takes for `public`."""
        older = {True: "public", False: "no-network", None: None}[self.allow_internet]
        return self.network_mode or older


class StepConfig(Section):
    name: Annotated[Text, Field(pattern=r"^[^/\\.][^/\\]*$")]
    agent: _Agent = _Agent.model_construct()
    verifier: _Verifier = _Verifier.model_construct()
    min_reward: float | dict[Text, float] | None = None
    healthcheck: Healthcheck | None = None
    artifacts: tuple[object, ...] = ()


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
    steps: tuple[StepConfig, ...] = ()
    multi_step_reward_strategy: Literal["mean", "final"] | None = None
    artifacts: tuple[object, ...] = ()
    """Files that Harbor keeps for people to look at. No reward depends on them."""

    def at(self, step: StepConfig) -> Self:
        """With the step's settings. As in Harbor, a step never takes the task's time for its verifier."""
        verifier = overlay(self.verifier, step.verifier).model_copy(
            update={"timeout_sec": step.verifier.timeout_sec}
        )
        return self.model_copy(update={"agent": overlay(self.agent, step.agent), "verifier": verifier})


def read_config(file: Path) -> TaskConfig:
    text = read_data(file, MEGABYTE)
    try:
        keys = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))
        fix = (line and odd_space_fix(text, int(line[1]))) or "Correct it."
        raise UserError(f"this is not valid TOML: {error}. {fix}", file) from None
    steps = keys.get("steps")
    for owner in (keys, *(steps if isinstance(steps, list) else ())):
        for table, names in _UNSUPPORTED.items():
            values = owner.get(table) if isinstance(owner, dict) else None
            for name in names:
                if isinstance(values, dict) and values.pop(name, None):
                    raise unsupported(f"'{table}.{name}'", file)
    config = parse(TaskConfig, keys, file)
    environment = config.environment
    if environment.os != "linux":
        raise unsupported(f"environment.os = '{environment.os}'", file)
    whole = (environment.network or "public", set(environment.allowed_hosts))
    for part in map(config.at, config.steps) if config.steps else [config]:
        if part.verifier.environment_mode == "separate":
            raise unsupported("verifier.environment_mode = 'separate'", file)
        if part.agent.user != config.agent.user:
            raise unsupported("another agent.user for one step", file)
        for name, phase in (("agent", part.agent), ("verifier", part.verifier)):
            if phase.network_mode and (phase.network_mode, set(phase.allowed_hosts)) != whole:
                raise unsupported(f"a network of its own for one phase ({name}.network_mode)", file)
    return config
