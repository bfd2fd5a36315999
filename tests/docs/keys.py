"""Writes docs/keys.md from the models that read the files, so that the two cannot differ."""

from pydantic import BaseModel

from pytest_agentbench.checks.answer import AnswerRule
from pytest_agentbench.plugin.builtin import pytest_agentbench_checks, pytest_agentbench_formats
from pytest_agentbench.suite.arms import ArmSection, Mount
from pytest_agentbench.suite.datasets import DatasetSection, options_of
from pytest_agentbench.suite.environments import EnvironmentSpec
from pytest_agentbench.suite.http import HttpService
from pytest_agentbench.suite.jail import JailSettings
from pytest_agentbench.suite.mcp import McpServer
from pytest_agentbench.suite.models import Model, Price, Tier
from pytest_agentbench.suite.suites import ErrorLimit, SuiteSection
from pytest_agentbench.suite.tasks import Service, SimulatedUser, Step, Task
from tests.support.needs import ROOT

PAGE = ROOT / "docs/keys.md"
HEAD = """# Keys

Every key of `suite.yaml` and `task.yaml`. `agentbench init` writes JSON Schemas of both, for editors.
"""
CHECKS = pytest_agentbench_checks()
SECTIONS = {
    "suite.yaml": [SuiteSection],
    "A task": [Task],
    "environment": [EnvironmentSpec],
    "A service": [Service],
    "user": [SimulatedUser],
    "A check": [
        kind for name, kind in CHECKS.items() if name not in ("harbor", "judge", "steps", "swebench")
    ],
    "A judge check": [CHECKS["judge"]],
    "A harbor check": [CHECKS["harbor"]],
    "A step": [Step],
    "A steps check": [CHECKS["steps"]],
    "A swebench check": [CHECKS["swebench"]],
    "answer": [AnswerRule],
    "A dataset": [DatasetSection, *map(options_of, pytest_agentbench_formats().values())],
    "An arm": [ArmSection],
    "http": [HttpService],
    "An MCP server": [McpServer],
    "A mount": [Mount],
    "A model": [Model],
    "price": [Price, Tier],
    "jail": [JailSettings],
    "max_errors": [ErrorLimit],
}


def default_of(field):
    value = field.default
    if field.is_required() or isinstance(value, BaseModel) or value in (None, "", (), {}):
        return ""
    if isinstance(value, int) and value >= 2**20:
        value = f"{value // 2**30}g" if value >= 2**30 else f"{value // 2**20}m"
    values = value if isinstance(value, tuple) else [value if isinstance(value, str) else str(value).lower()]
    return f" Default: {', '.join(f'`{each}`' for each in values)}."


def page():
    lines = [HEAD]
    for title, models in SECTIONS.items():
        lines += [f"## {title}", "", "| key | meaning |", "| --- | --- |"]
        rows = [pair for model in models for pair in model.model_fields.items()]
        for name, field in dict(rows).items():
            assert {other.description for key, other in rows if key == name} == {field.description}, name
            meaning = field.description.replace("|", "\\|")
            lines.append(f"| `{field.alias or name}` | {meaning}{default_of(field)} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
