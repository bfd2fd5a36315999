"""Folders with a `benchmark.yaml`, as the pi-nebius benchmark writes them."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from pytest_agentbench.errors import UserError
from pytest_agentbench.suite.datasets import Dataset, Draft, Refused
from pytest_agentbench.suite.fields import InnerPath, Name, Seconds, Section, Text
from pytest_agentbench.suite.formats.folders import read_folders
from pytest_agentbench.suite.parsing import parse
from pytest_agentbench.suite.yamlfile import read_yaml

_FILE = "benchmark.yaml"


class _Program(Section):
    command: Text = Field(min_length=1)
    args: tuple[Text, ...] = ()


def _in_shell(value: object) -> object:
    return {"command": "/bin/sh", "args": ["-c", value]} if isinstance(value, str) else value


_Programs = tuple[Annotated[_Program, BeforeValidator(_in_shell)], ...]


class _Benchmark(Section):
    schema_version: Annotated[Literal["1"], BeforeValidator(str)] = Field(default="1", alias="schemaVersion")
    name: Name
    task: Text
    fixture: InnerPath = "fixture"
    hidden: InnerPath = Field(default="validation", alias="validationDirectory")
    setup: _Programs = ()
    validation: _Programs = ()
    mode: Literal["commands", "none"] = Field(default="commands", alias="validationMode")
    timeout: Seconds = 600
    validation_timeout: Seconds = Field(default=60, alias="validationTimeout")
    tools: tuple[Text, ...] | None = None
    system: Text | None = Field(default=None, alias="systemPrompt")


def read(dataset: Dataset) -> Iterator[Draft | Refused]:
    return read_folders(dataset, _FILE, _draft)


def _draft(folder: Path) -> Draft:
    file = folder / _FILE
    benchmark = parse(_Benchmark, read_yaml(file), file)
    if bool(benchmark.validation) == (benchmark.mode == "none"):
        raise UserError("give either 'validation' commands or 'validationMode: none'.", file)
    checks = [
        {"run": [word.replace("{validation}", "/validation") for word in (each.command, *each.args)]}
        for each in benchmark.validation
    ]
    keys = {
        "id": benchmark.name,
        "prompt": benchmark.task,
        "setup": [[each.command, *each.args] for each in benchmark.setup],
        "timeout": benchmark.timeout,
        "setup_timeout": benchmark.validation_timeout,
        "check_timeout": benchmark.validation_timeout,
        "checks": checks or "none",
        **benchmark.model_dump(include={"tools", "system"}, exclude_none=True),
    }
    trees = {"fixture": benchmark.fixture, "validation": benchmark.hidden, "solution": "solution"}
    for key, name in trees.items():
        if name != key or (folder / name).is_dir():  # One that is named must exist.
            keys[key] = folder / name
    return Draft(keys, file)
