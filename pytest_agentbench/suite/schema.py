"""JSON Schemas of `suite.yaml` and `task.yaml`, for editors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pydantic.json_schema import models_json_schema

from pytest_agentbench.suite.datasets import DatasetSection, Format, options_of
from pytest_agentbench.suite.fields import Section
from pytest_agentbench.suite.jail import JailSettings
from pytest_agentbench.suite.suites import SuiteSection
from pytest_agentbench.suite.tasks import CheckSpec, Task


def schemas(
    checks: Mapping[str, type[CheckSpec]], formats: Mapping[str, Format]
) -> dict[str, dict[str, Any]]:
    """The loader reads some keys in steps of its own, so their shapes are filled in here."""
    models: list[type[Section]] = [SuiteSection, Task, DatasetSection, *checks.values()]
    JailSettings.model_rebuild()  # Before pydantic 2.14, a default of a class that is not built cannot be written.
    parts = models_json_schema([(model, "validation") for model in models])[1]["$defs"]
    del parts["CheckSpec"]
    task, suite = parts["Task"]["properties"], parts["SuiteSection"]["properties"]
    check = {"anyOf": [_named(kind.__name__) for kind in checks.values()]}
    for owner in (task, parts["Step"]["properties"]):
        owner["checks"] = {
            "description": owner["checks"]["description"],
            "anyOf": [{"const": "none"}, {"type": "array", "minItems": 1, "items": check}, check],
        }
    # In a dataset, any task key may be a template.
    templates = {key: {"anyOf": [shape, {"type": "string"}]} for key, shape in task.items()}
    parts["DatasetSection"]["properties"] |= templates
    for read in formats.values():
        own = options_of(read).model_json_schema()
        parts["DatasetSection"]["properties"] |= own["properties"]
        parts |= own.get("$defs", {})
    suite["tasks"]["items"] = _named("Task")
    suite["datasets"]["items"] = _named("DatasetSection")
    suite["defaults"] = _named("Task") | {"description": suite["defaults"]["description"]}
    parts["Mount"] = {"anyOf": [{"type": "string"}, parts["Mount"]]}
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema", "$defs": parts}
    return {"suite": dialect | _named("SuiteSection"), "task": dialect | _named("Task")}


def _named(part: str) -> dict[str, Any]:
    return {"$ref": f"#/$defs/{part}"}
