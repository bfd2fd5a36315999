"""All that can change a cell's result, as hashes: one set for its task, and one for its arm.

A fingerprint is a short hash for each named part, so that a refusal can say what has changed. It depends on no
name of an arm or a model, and on no place of the checkout. Its version is the stored format's. A record also holds
the parts that each earlier version would have had, and two records are compared at the older one's version.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from pytest_agentbench.store.hashing import digest, path_hash
from pytest_agentbench.store.records import FORMAT, ArmInfo, Outcome, Status, TaskInfo
from pytest_agentbench.store.source_files import code_behind
from pytest_agentbench.suite.arms import Arm
from pytest_agentbench.suite.fields import S, Section
from pytest_agentbench.suite.jail import JailSettings
from pytest_agentbench.suite.models import Model
from pytest_agentbench.suite.tasks import CheckSpec, Task

EARLIER_DEFAULTS: Mapping[int, Mapping[type[Section], Mapping[str, object]]] = {
    1: {
        Model: {"max_output": 4096, "timeout": 600},
        Task: {"timeout": 300, "setup_timeout": 300, "check_timeout": 60},
    },
}
"""What a run that began in each format keeps when it is resumed. Enter a default here before you change it."""


class ChangedFigure(NamedTuple):
    since_format: int
    affects: Callable[[TaskInfo, Outcome], bool]
    """Whether an earlier run's cell may have been counted otherwise."""
    warning: str


CHANGED_FIGURES = (
    ChangedFigure(
        2,
        lambda task, outcome: outcome.reason in ("timeout", "cell_budget"),
        "waits counted toward a timeout and reservations toward an arm's budget, and no longer do",
    ),
    ChangedFigure(
        2,
        lambda task, outcome: "source" in task.parts and outcome.status is Status.FAILED,
        "pass_rate counted a fault of a Python task's own code as a failure, which is now an error",
    ),
)
"""A baseline of an earlier format gets a warning for each that affects one of its cells."""

JAIL = "jail kind"
SOLUTION = "solution"
"""A task's part that matters only to an arm which has this part too."""
JUDGES = "judge's model"
PROJECT_FILES, IGNORED_FILES, HARNESS_CODE = "project files", "ignored files", "agentbench's code"
"""Kinds of an arm's `inputs`."""
_CODE, _CONTEXT = "code", "context window"
_REFERENCE = "solution that its checks use"
_ADDED_IN = {3: {_REFERENCE, _CODE, _CONTEXT}}
"""The parts that each format has beyond those of the one before."""
_GRADING = {
    _REFERENCE,
    JUDGES,
    "checks",
    "checks' code",
    "validation",
    "check_timeout",
    "protect",
    "editable",
}
_SOLUTION_KEYS = ("solution", "solution_answer", "solution_command")
_NOT_OF_TASK = {"id", "tags", "group", "needs", *_SOLUTION_KEYS}
_NOT_OF_JAIL = {"kind", "required", "dockerfile"}
_NOT_OF_ARM = {
    "name",
    "place",
    "root",
    "extends",
    "replay",
    "program",
    "depends",
    "in_matrix",
    "factors",
    "ref",
    "checkout",
    "project",
    "ignore",
    "skills",
}
_NOT_OF_MODEL = {
    "api_key_env",
    "price",
    "context_window",
    "concurrency",
    "budget",
    "timeout",
    "stall_timeout",
    "retry_for",
    "script",
}
"""These change only what a cell costs, or whether it gets a result at all. A context window is a part of its own."""


class TaskCode(NamedTuple):
    source: str | None = None
    """Of a Python task's function."""
    used: Sequence[str] = ()
    """Hashes of what that function and the cell's fixtures use of their modules."""
    constants: str = ""


def with_defaults_of(began_in: int, section: S) -> S:
    """The section as a run of that format reads it."""
    if began_in not in EARLIER_DEFAULTS:
        return section
    inner = {key: with_defaults_of(began_in, value) for key, value in section if isinstance(value, Section)}
    defaults = _defaults_of(began_in, section)
    return section.model_copy(
        update=inner | {key: defaults[key] for key in defaults.keys() - section.model_fields_set}
    )


def of_task(
    info: TaskInfo,
    task: Task,
    trees: Mapping[str, str],
    code: TaskCode,
    jail: tuple[str, type],
    models: Mapping[str, object] | None = None,
) -> TaskInfo:
    """`trees` has the hashes of its folders, and `models` are those of its judges and its user."""
    source = code.source
    uses_solution = task.has_solution and any(check.uses_solution for check in task.checks)
    keys = _in_effect(task) | dict(trees)
    values = {key: value for key, value in keys.items() if key not in _NOT_OF_TASK} | {
        "jail": _in_effect(task.jail, _NOT_OF_JAIL),
        JAIL: [jail[0], code_behind(jail[1])],
        "checks' code": [each for check in task.checks if (each := code_behind(type(check)))] or None,
        _REFERENCE: [keys.get(key) for key in _SOLUTION_KEYS] if uses_solution else None,
        "source": source,
        _CODE: code.used or None,
        **(models or {}),
    }
    parts = _parts(values)
    return replace(
        info,
        hash=digest(parts),
        work_hash="" if source else digest({key: parts[key] for key in parts.keys() - _GRADING}),
        parts=parts | _parts({SOLUTION: [keys.get(key) for key in _SOLUTION_KEYS]}),
        format=FORMAT,
        earlier_parts={1: _task_in_format_1(task, trees, source)},
        grading=digest({key: parts[key] for key in parts.keys() & _GRADING})[:16],
        constants=code.constants,
    )


def of_model(model: Model, name: str, script: str | None) -> str:
    return _parts({"": [_in_effect(model, _NOT_OF_MODEL) | {"id": model.id or name}, script]})[""]


class ArmContents(NamedTuple):
    """What an arm is beyond its keys."""

    agent: type
    sees_solution: bool
    files: Mapping[str, str]
    mounts: Mapping[str, str]
    """These two hold a hash for each place."""
    models: Mapping[str, tuple[Model, str | None]]
    """By role, each with its script's hash."""
    content: bytes
    parts: Mapping[str, object]
    depends: Mapping[str, Path]
    inputs: Mapping[str, str] = {}
    services: tuple[str, ...] = ()


def of_arm(info: ArmInfo, arm: Arm, contents: ArmContents) -> ArmInfo:
    values = _in_effect(arm, {*_NOT_OF_ARM, "model", "models"}) | {
        "files": contents.files or None,
        "mounts": contents.mounts or None,
        "version": info.version,
        "content": hashlib.sha256(contents.content).hexdigest() if contents.content else None,
        "agent's code": code_behind(contents.agent),
        **contents.parts,
        SOLUTION: contents.sees_solution or None,
        **{f"file {name}": path for name, path in contents.depends.items()},
    }
    for role, (model, script) in contents.models.items():
        price = None if arm.budget is None else model.price  # It decides where the cell's budget ends.
        values[f"role {role}"] = [_in_effect(model, _NOT_OF_MODEL), script, price]
    windows = {
        role: model.context_window for role, (model, _) in contents.models.items() if model.context_window
    }
    parts = _parts(values | {_CONTEXT: windows or None})
    return replace(
        info,
        hash=digest(parts),
        parts=parts,
        format=FORMAT,
        earlier_parts={1: _arm_in_format_1(info, arm, contents)},
        inputs=contents.inputs,
        services=contents.services,
        identity="" if contents.services else digest([parts, contents.inputs]),
    )


def differ_only_in_ignored_files(arm: ArmInfo, other: ArmInfo) -> bool:
    kinds = {kind for kind, _ in arm.inputs.items() ^ other.inputs.items()}
    return bool(arm.identity and other.identity) and arm.hash == other.hash and kinds == {IGNORED_FILES}


def changes(old: TaskInfo | ArmInfo, new: TaskInfo | ArmInfo) -> set[str]:
    """The parts that differ, of those that both records' formats know."""
    older = min(old.format, new.format)
    before, after = (info.earlier_parts.get(older, info.parts) for info in (old, new))
    unknown = (added for since, added in _ADDED_IN.items() if since > older)
    parts = {key for key, _ in before.items() ^ after.items()}.difference(*unknown)
    return parts or ({"hash"} if old.format == new.format and old.hash != new.hash else set())


def same_work(old: TaskInfo, new: TaskInfo) -> bool:
    """Whether work on the old task can be graded as the new one, in whichever jail."""
    return bool(old.work_hash and new.work_hash) and changes(old, new) <= {*_GRADING, JAIL, SOLUTION}


def regraded(old: TaskInfo, new: TaskInfo) -> TaskInfo:
    """The old work, with the new grading. It stays in its format, which may not know where the work was done."""
    if (
        not changes(old, new) & _GRADING
    ):  # Its results stand, also those of a format that did not record their checks.
        new = replace(new, grading=old.grading)
    if parts := new.earlier_parts.get(old.format):
        return replace(
            new, hash=digest(parts), work_hash=old.work_hash, parts=parts, format=old.format, earlier_parts={}
        )
    kept = {key: old.parts[key] for key in (JAIL, SOLUTION) if key in old.parts}
    parts = {**new.parts, **kept}
    whole = digest({key: part for key, part in parts.items() if key != SOLUTION})
    return replace(new, hash=whole, work_hash=old.work_hash, parts=parts) if kept else new


def _in_effect(section: BaseModel, without: Iterable[str] = ()) -> dict[str, object]:
    """Its keys with their defaults, but for the empty defaults: a release that adds such a key changes nothing."""
    fields = type(section).model_fields
    return {
        key: float(value) if type(value) is int else value  # A default of 60 is a stated 60.0.
        for key, value in vars(section).items()
        if key not in without and (value or (key in fields and value != fields[key].default))
    }


def _parts(values: Mapping[str, object]) -> dict[str, str]:
    return {
        key: hashlib.sha256(_ENCODER.encode(value).encode()).hexdigest()[:16]
        for key, value in values.items()
        if value is not None
    }


def _as_json(value: object) -> object:
    if isinstance(value, BaseModel):
        # Checks were required before they had that key.
        return _in_effect(
            value, ["required"] if isinstance(value, CheckSpec) and value.required is True else ()
        )
    if isinstance(value, Path):
        return path_hash(value)
    return sorted(map(str, value)) if isinstance(value, set | frozenset) else str(value)


_ENCODER = json.JSONEncoder(sort_keys=True, default=_as_json)


def _defaults_of(began_in: int, section: Section) -> Mapping[str, object]:
    return next((keys for kind, keys in EARLIER_DEFAULTS[began_in].items() if isinstance(section, kind)), {})


# Format 1 must stay exactly as it was released, whatever it overlooks.


def _task_in_format_1(task: Task, trees: Mapping[str, str], source: str | None) -> dict[str, str]:
    keys = _stated(task, {"jail"}) | {"jail": _stated(task.jail, _NOT_OF_JAIL), **trees, "source": source}
    return {key: digest(value)[:12] for key, value in keys.items() if value and key not in _NOT_OF_TASK}


def _arm_in_format_1(info: ArmInfo, arm: Arm, contents: ArmContents) -> dict[str, str]:
    content = contents.content
    if arm.python:
        folder, top = arm.place.file.parent, arm.python.partition(":")[0].partition(".")[0]
        sources = sorted([*folder.glob("*.py"), *(folder / top).rglob("*.py")])
        content = b"\0".join(
            path.read_bytes() for path in sources if not path.name.startswith(("test_", "conftest"))
        )
    keys = _stated(arm, _NOT_OF_ARM) | {
        "files": contents.files,
        "mounts": contents.mounts,
        "version": info.version,
        "content": content and hashlib.sha256(content).hexdigest(),
    }
    known = {"id", "api", "base_url", "max_output", "settings", "provider", "provider_tools"}
    for role, (model, script) in contents.models.items():
        keys[f"model '{arm.roles[role]}'"] = [model.model_dump(include=known), script]
    return {key: digest(value)[:12] for key, value in keys.items() if value}


def _stated(section: Task | JailSettings | Arm, without: set[str]) -> dict[str, object]:
    """The keys that differ from format 1's defaults."""
    keys = section.model_dump(exclude_defaults=True, exclude=without)
    for key, default in _defaults_of(1, section).items():
        keys[key] = None if getattr(section, key) == default else keys.get(key, getattr(section, key))
    return {key: value for key, value in keys.items() if value is not None}
