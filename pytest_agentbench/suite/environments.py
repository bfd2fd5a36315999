"""The `environment` of a task or an arm, and the one that a project's files call for."""

from __future__ import annotations

import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from pytest_agentbench.suite.fields import Command, InnerPath, Section, as_list

_PIP = "python3 -m venv .venv && .venv/bin/pip install"
_TEST_GROUPS = ("test", "tests", "testing", "dev")
_TEST_REQUIREMENTS = ("requirements[-_]{}.txt", "requirements/{}.txt", "{}[-_]requirements.txt")
_NODE_LOCKS = {
    "package-lock.json": "npm ci",
    "npm-shrinkwrap.json": "npm ci",
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
    "yarn.lock": "yarn install --frozen-lockfile",
    "package.json": "npm install",
}
MANIFESTS = (
    *("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt", "*.lock"),
    *(*_NODE_LOCKS, "go.mod", "go.sum", "Cargo.toml", "pom.xml"),
)
"""The inputs of an environment that lists none."""


def _below(name: str) -> str:
    if name == ".":
        raise ValueError("the project's own code is never kept. Name a folder in it, such as .venv")
    return name


class EnvironmentSpec(Section):
    """Dependencies, which are built once and shared by cells and runs."""

    is_replaced_whole = True

    build: Command = Field(description="Installs them, in a copy of the fixture or the project.")
    inputs: Annotated[tuple[InnerPath, ...], BeforeValidator(as_list)] = Field(
        default=(),
        description="The files there whose change calls for a new build. Default: the usual manifests.",
    )
    keep: Annotated[tuple[Annotated[InnerPath, AfterValidator(_below)], ...], BeforeValidator(as_list)] = (
        Field(default=(".venv", "node_modules"), description="The folders of the build that cells get.")
    )


def environment_for(folder: Path, *, with_tests: bool = False) -> EnvironmentSpec | None:
    """Returns the environment that this project's files call for, or None if they name no dependencies.

    `with_tests` adds what its own tests need.
    """
    parts = [part for part in (_for_python(folder, with_tests), _for_node(folder)) if part]
    if not parts:
        return None
    names = dict.fromkeys(name for _, inputs in parts for name in inputs if (folder / name).is_file())
    return EnvironmentSpec(build=" && ".join(build for build, _ in parts), inputs=tuple(names))


def pyproject_of(folder: Path) -> dict[str, Any]:
    """Returns the keys of its `pyproject.toml`, and none if that is missing or broken."""
    with suppress(OSError, ValueError):
        return tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8-sig"))
    return {}


def _for_node(folder: Path) -> tuple[str, list[str]] | None:
    lock = next((name for name in _NODE_LOCKS if (folder / name).is_file()), None)
    return (_NODE_LOCKS[lock], ["package.json", lock]) if lock else None


def _for_python(folder: Path, with_tests: bool) -> tuple[str, list[str]] | None:
    keys = pyproject_of(folder)
    groups, extras = (
        [name for name in _TEST_GROUPS if with_tests and name in table][:1]
        for table in (
            keys.get("dependency-groups", {}),
            keys.get("project", {}).get("optional-dependencies", {}),
        )
    )
    if (folder / "uv.lock").is_file():
        more = [
            *(f"--no-default-groups --group {name}" for name in groups),
            *(f"--extra {name}" for name in extras),
        ]
        return " ".join(["uv sync --frozen", *more]), ["pyproject.toml", "uv.lock"]
    if (folder / "poetry.lock").is_file() or "poetry" in keys.get("tool", {}):
        return f"poetry install{'' if with_tests else ' --no-root'}", ["pyproject.toml", "poetry.lock"]
    if (folder / "Pipfile.lock").is_file():
        return f"pipenv sync{' --dev' * with_tests}", ["Pipfile", "Pipfile.lock"]
    patterns = [each.format(name) for name in _TEST_GROUPS for each in _TEST_REQUIREMENTS if with_tests]
    for_tests = [path for pattern in patterns for path in folder.glob(pattern)][:1]
    lists = [path.relative_to(folder).as_posix() for path in (*folder.glob("requirements.txt"), *for_tests)]
    words = [f"-r {name}" for name in lists]
    if (with_tests or not lists) and ("project" in keys or (folder / "setup.py").is_file()):
        words.append(f"-e '.[{extras[0]}]'" if extras else "-e .")
        lists += ["pyproject.toml", "setup.py", "setup.cfg"]
    if words and with_tests:
        named = (each for name in groups for each in keys["dependency-groups"][name] if isinstance(each, str))
        words += [*(repr(each.replace("'", '"')) for each in named), "pytest"]
    return (" ".join([_PIP, *words]), lists) if words else None
