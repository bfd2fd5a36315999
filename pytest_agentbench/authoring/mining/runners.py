"""The environment and the test command that a project's files call for."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from pytest_agentbench.llm.json_values import as_object, load
from pytest_agentbench.store import trees
from pytest_agentbench.suite.environments import EnvironmentSpec, environment_for

_PYTEST = "python -m pytest -q --continue-on-collection-errors --junitxml=$JUNIT {files}"
_NODE = {
    "vitest": "vitest run --reporter=default --reporter=junit --outputFile=$JUNIT {files}",
    "jest": "JEST_JUNIT_OUTPUT_FILE=$JUNIT jest --reporters=default --reporters=jest-junit --ci {files}",
    "mocha": "mocha --reporter=xunit --reporter-option=output=$JUNIT {files}",
}
_NODE_ITSELF = "node --test --test-reporter=junit --test-reporter-destination=$JUNIT {files}"
_PYTHON_TESTS = re.compile(r"(^|/)(test_[^/]*|[^/]*_test|tests?)\.py$")
_NODE_TESTS = re.compile(r"([._-](test|spec)|(^|/)(test[^/]*|(tests?|__tests__|spec)/.*))\.[cm]?[jt]sx?$")
_NO_TESTS = re.compile(
    r"(^|/)(_?(fixtures?|helpers?|utils?|support|testdata)\b|__(mocks|snapshots)__|conftest\.py)|\.d\.ts$"
)
_ANY_TESTS = re.compile(r"(test|spec)[^/]*$|(^|/)(tests?|spec)/[^/]+$", re.I)
_PYTHON_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "tox.ini")


class Runner(NamedTuple):
    """How one state of a project runs its tests."""

    environment: EnvironmentSpec | None
    command: str
    pattern: re.Pattern[str]

    def as_keys(self) -> dict[str, object]:
        """Returns it as a row has it."""
        environment = self.environment and self.environment.model_dump(mode="json", exclude_defaults=True)
        return {"tests": self.command, "environment": environment}

    def runs(self, name: str) -> bool:
        """Returns whether this file of the tests is one to name on the command line."""
        return bool(self.pattern.search(name)) and not _NO_TESTS.search(name)


def runner_for(folder: Path, build: str | None, tests: str | None) -> Runner | None:
    """Returns None for a project that is neither Python nor Node, unless `tests` says how to run it."""
    has_python = any((folder / name).is_file() for name in _PYTHON_FILES)
    manifest = load(trees.read_file(folder, "package.json") or b"")
    environment = environment_for(folder, with_tests=True)
    if manifest is not None and not has_python:
        declared = {**as_object(manifest.get("dependencies")), **as_object(manifest.get("devDependencies"))}
        name = next((name for name in _NODE if name in declared), "")
        command, pattern = _NODE.get(name, _NODE_ITSELF), _NODE_TESTS
        environment = environment if declared else None
        if name == "jest" and "jest-junit" not in declared:
            environment = _also(environment, "npm install --no-save --legacy-peer-deps jest-junit")
    elif has_python or any(folder.glob("*.py")) or any(folder.glob("test*/*.py")):
        command, pattern = _PYTEST, _PYTHON_TESTS
        environment = environment or EnvironmentSpec(
            build="python3 -m venv .venv && .venv/bin/pip install pytest"
        )
        if "pytest" not in environment.build and not any(
            b"pytest" in (folder / each).read_bytes() for each in environment.inputs
        ):
            environment = _also(environment, "uv pip install --python .venv pytest")
    elif tests:
        command, pattern = tests, _ANY_TESTS
    else:
        return None
    if build:
        environment = EnvironmentSpec(build=build)
    return Runner(environment, tests or command, pattern)


def _also(environment: EnvironmentSpec | None, command: str) -> EnvironmentSpec | None:
    return environment and environment.model_copy(update={"build": f"{environment.build} && {command}"})
