"""Reads `suite.yaml`, with what it inherits from the suites above it."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, WithJsonSchema

from pytest_agentbench.errors import UserError, suggest
from pytest_agentbench.suite.arms import Arm, ArmSection, extend
from pytest_agentbench.suite.discovery import nearest_suite
from pytest_agentbench.suite.environments import EnvironmentSpec
from pytest_agentbench.suite.fields import (
    AnyPath,
    Name,
    Pattern,
    Place,
    Section,
    Text,
    Texts,
    as_list,
    overlay,
)
from pytest_agentbench.suite.jail import JailSettings
from pytest_agentbench.suite.matrix import expand, select
from pytest_agentbench.suite.models import Api, Model
from pytest_agentbench.suite.parsing import line_of, parse
from pytest_agentbench.suite.yamlfile import read_yaml

MAX_TRIALS = 100_000
MAX_CELLS = 1_000_000
"""In one session, where pytest keeps an item and its reports for each."""
_MAX_EXTENDS = 100
_AGE_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_NO_MATRIX: dict[str, object] = {"matrix": {}, "in_matrix": None, "factors": {}}
_FOLDER_KEYS = ("fixture", "validation", "solution", "path")


class ErrorLimit(Section):
    cells: NonNegativeInt = Field(default=0, description="So many errors are allowed.")
    share: float = Field(
        default=0, ge=0, le=1, description="Or this share of the planned cells, if that is more."
    )


def _age(value: object) -> object:
    found = re.fullmatch(
        r"\s*(\d{1,6}(?:\.\d+)?)\s*([smhdw])(?:ec|in|our|ay|eek)?s?\s*|0", str(value), re.IGNORECASE
    )
    if not found:
        raise ValueError(f"'{value}' is not an age. Write it like 14d, 36h or 90m")
    return timedelta(**{_AGE_UNITS[found[2].lower()]: float(found[1])}) if found[1] else timedelta()


class ReuseSettings(Section):
    max_age: Annotated[timedelta, BeforeValidator(_age), WithJsonSchema({"type": "string"})] = Field(
        default="14d",
        validate_default=True,
        description="The greatest age of a result, such as `14d` or `36h`.",
    )


class ReplaySettings(Section):
    ignore: Annotated[tuple[Pattern, ...], BeforeValidator(as_list)] = Field(
        default=(),
        description="Regular expressions for the parts of a request that may vary, such as a date.",
    )


class SuiteSection(Section):
    name: Name | None = Field(default=None, description="Default: its folder's name.")
    note: Text | None = Field(default=None, description="A sentence that every report of the suite shows.")
    optional: bool = Field(default=False, description="Being skipped does not make a run inconclusive.")
    needs: Texts = Field(default=(), description="Programs without which the suite is skipped.")
    trials: PositiveInt = Field(default=1, le=MAX_TRIALS, description="Repeats of each task under each arm.")
    max_trials: PositiveInt = Field(
        default=10,
        le=1000,
        description="The most repeats of one task with `--trials=auto`, and in each block of a retest.",
    )
    reuse: ReuseSettings = Field(
        default=ReuseSettings(), description="What `--reuse` may take from earlier runs."
    )
    replay: ReplaySettings = Field(default=ReplaySettings(), description="How `--replay` matches requests.")
    models: dict[Name, Model] = Field(default={}, description="Models by name.")
    arms: dict[Name, ArmSection] = Field(default={}, description="Arms by name. The first is the control.")
    judge: Name | None = Field(default=None, description="The model for `judge` checks that name none.")
    jail: JailSettings = Field(default=JailSettings.model_construct(), description="The jail and its limits.")
    environment: EnvironmentSpec | None = Field(default=None, description="The dependencies of its tasks.")
    gates: Texts = Field(default=(), description="Conditions on the results that decide the exit code.")
    compare: tuple[tuple[Name, Name], ...] = Field(
        default=(), description="Further `[arm, control]` pairs to report."
    )
    max_errors: ErrorLimit | None = Field(default=None, description="Stops a run that has more errors.")
    held_out: Texts = Field(default=(), description="Tags whose tasks run only when `-m` names them.")
    task_sets: AnyPath | None = Field(
        default=None,
        description="A file from `agentbench freeze`. Its sets are tags; other tasks get `rest`.",
    )
    defaults: dict[str, Any] = Field(
        default={}, description="Task keys for every task that does not set them."
    )
    tasks: tuple[Any, ...] = Field(
        default=(), description="Small tasks. Folders with `task.yaml` are found by themselves."
    )
    datasets: tuple[Any, ...] = Field(default=(), description="Files and folders that each hold many tasks.")


@dataclass(frozen=True)
class Suite:
    file: Path
    name: str
    settings: SuiteSection
    """With what it inherits."""
    arms: Mapping[str, Arm]
    gates: Mapping[str, Place]
    defaults: Sequence[tuple[Path, object]]
    """Each `defaults` mapping from the top suite down, with its file."""
    raw: object
    """The file as it was read, which knows its lines."""
    written_arms: Mapping[str, Arm]
    """Before each matrix is expanded."""

    @property
    def folder(self) -> Path:
        return self.file.parent

    def place(self, *steps: str | int) -> Place:
        return Place(self.file, line_of(self.raw, *steps))

    def model(self, name: str, place: Place) -> Model:
        if name in self.settings.models:
            return self.settings.models[name]
        provider, _, model_id = name.partition("/")
        if model_id and provider in get_args(Api):
            return Model.model_validate({"api": provider, "id": model_id})
        hint = suggest(name, self.settings.models)
        raise place.error(f"unknown model '{name}'. {hint} Or write PROVIDER/ID, such as openai/gpt-5-mini.")

    def named_paths(self) -> list[Path]:
        """Files and folders of tasks and arms that this file names. None of it is for pytest to collect."""
        paths = self.paths_of(*_FOLDER_KEYS)
        for arm in self.arms.values():
            paths += filter(None, [*arm.files.values(), *(mount.path for mount in arm.mounts.values())])
        return [path for path in paths if self.folder in path.parents]

    def paths_of(self, *wanted: str) -> list[Path]:
        """Returns the paths that this file's tasks and datasets have under these keys."""
        sections = (*self.settings.tasks, *self.settings.datasets, self.settings.defaults)
        values = [keys.get(key) for keys in sections if isinstance(keys, dict) for key in wanted]
        # Of a template such as `tasks/{{ row.id }}`, the folder that they all lie in.
        names = [
            text.partition("{")[0].rpartition("/")[0] if "{" in text else text
            for text in values
            if isinstance(text, str)
        ]
        return [Path(os.path.normpath(self.folder / name)) for name in names]

    def data_files(self) -> list[Path]:
        """Returns the files that hold its tasks, or that stand in for its models and agents, wherever they lie."""
        sections = [
            keys for keys in (*self.settings.tasks, *self.settings.datasets) if isinstance(keys, dict)
        ]
        names = [keys.get(key) for keys in sections for key in ("path", "prompt_file")]
        paths = [
            *(self.folder / name for name in (*names, *self.settings.datasets) if isinstance(name, str)),
            *(model.script for model in self.settings.models.values()),
            *(arm.replay for arm in self.arms.values()),
            self.settings.task_sets,
        ]
        return [Path(os.path.normpath(path)) for path in paths if path and os.path.isfile(path)]

    def select_arms(self, patterns: Sequence[str]) -> list[str]:
        return select(patterns, {name: arm.in_matrix for name, arm in self.arms.items()})

    def with_arm(self, name: str, keys: Mapping[str, object]) -> Suite:
        """Returns the suite with one more arm, as if these keys stood in its file."""
        if name in self.arms or name in self.written_arms:
            raise UserError(f"there is an arm '{name}' already. Give this one another name.", self.file)
        section = parse(SuiteSection, {"arms": {name: keys}}, self.file).arms[name]
        known, place = {**self.arms, **self.written_arms}, Place(self.file)
        if section.extends and section.extends not in known:
            raise place.error(
                f"'{name}' extends the unknown arm '{section.extends}'. {suggest(section.extends, known)}"
            )
        written = {**self.written_arms, name: extend(known.get(section.extends or ""), section, name, place)}
        settings = self.settings.model_copy(update={"arms": {**self.settings.arms, name: section}})
        return replace(self, settings=settings, arms=_expanded(written), written_arms=written)

    def has_arm(self, name: str) -> bool:
        return name in self.arms or self._base_of(name) is not None or all(self._with_ref(name))

    def arm(self, name: str) -> Arm:
        """`ARM@MODEL` is that arm with another model, and `ARM:REF` that arm at a git commit."""
        if name in self.arms:
            return self.arms[name]
        base, ref = self._with_ref(name)
        if base and ref:
            return base.model_copy(update={"name": name, "ref": ref, **_NO_MATRIX})
        written, _, model = name.partition("@")
        if (base := self._base_of(name)) is None:
            problem = "name one arm of the matrix" if written in self.written_arms else "unknown arm"
            raise self.place("arms").error(f"{problem} '{written}'. {suggest(written, self.arms)}")
        self.model(model, self.place("models"))
        return base.model_copy(update={"name": name, "model": model, **_NO_MATRIX})

    def _with_ref(self, name: str) -> tuple[Arm | None, str]:
        written, _, ref = name.partition(":")
        return self.arms.get(written), ref

    def _base_of(self, name: str) -> Arm | None:
        """A matrix of models alone is one arm, once it is given a model."""
        written, at, _ = name.partition("@")
        matrix = self.written_arms.get(written)
        return self.arms.get(written) or (matrix if at and matrix and [*matrix.matrix] == ["model"] else None)


def read_suite(file: Path, *, arms_only: bool = False) -> Suite:
    """With `arms_only`, all keys but those of arms and models are passed over, as they may be an older release's."""
    raw = read_yaml(file)
    for key in [*raw] if arms_only and isinstance(raw, dict) else ():
        if key not in ("arms", "models"):
            del raw[key]  # type: ignore[attr-defined]
    own = parse(SuiteSection, {} if raw is None else raw, file)
    above = None if (file.parent / ".git").exists() else nearest_suite(file.parent.parent)
    parent = read_suite(above, arms_only=arms_only) if above else None
    settings = own
    if parent:
        not_inherited = {"name": None, "note": None, "task_sets": None, "tasks": (), "datasets": ()}
        settings = overlay(parent.settings.model_copy(update=not_inherited), own)
    gates = {gate: Place(file, line_of(raw, "gates", index)) for index, gate in enumerate(own.gates)}
    written = _resolve_arms(own, parent, file, raw)
    suite = Suite(
        file=file,
        name=own.name or file.parent.name,
        settings=settings,
        arms=_expanded(written),
        gates=parent.gates if parent and "gates" not in own.model_fields_set else gates,
        defaults=[*(parent.defaults if parent else ()), *_defaults(file, raw)],
        raw=raw,
        written_arms=written,
    )
    if own.judge:
        suite.model(own.judge, suite.place("judge"))
    for index, pair in enumerate(own.compare):
        for name in pair:
            if not suite.has_arm(name):
                raise suite.place("compare", index).error(
                    f"unknown arm '{name}'. {suggest(name, suite.arms)}"
                )
    return suite


def _defaults(file: Path, raw: object) -> list[tuple[Path, object]]:
    return [(file, raw["defaults"])] if isinstance(raw, dict) and raw.get("defaults") else []


def _expanded(written: Mapping[str, Arm]) -> dict[str, Arm]:
    arms: dict[str, Arm] = {}
    for arm in written.values():
        made = expand(arm)
        if twice := next((name for name in made if name in arms), None):
            raise arm.place.error(f"a matrix makes an arm named '{twice}', and there is another. Rename one.")
        arms |= made
    return arms


def _resolve_arms(own: SuiteSection, parent: Suite | None, file: Path, raw: object) -> dict[str, Arm]:
    inherited = {**parent.arms, **parent.written_arms} if parent else {}

    def resolve(name: str, trail: tuple[str, ...]) -> Arm:
        section, place = own.arms[name], Place(file, line_of(raw, "arms", name))
        base = section.extends
        if base is None:
            return extend(None, section, name, place)
        if len(trail) >= _MAX_EXTENDS:
            raise place.error(f"arms extend each other over {_MAX_EXTENDS} deep. Extend a nearer arm.")
        if base in own.arms and base not in (*trail, name):
            return extend(resolve(base, (*trail, name)), section, name, place)
        if base in inherited:
            return extend(inherited[base], section, name, place)
        for other in own.arms.keys() - {*trail, name}:
            if base.startswith(f"{other}-") and (made := expand(resolve(other, (*trail, name))).get(base)):
                return extend(made, section, name, place)
        if base in own.arms:
            raise place.error(
                f"arms extend each other: {' > '.join((*trail, name, base))}. Break the circle."
            )
        raise place.error(
            f"'{name}' extends the unknown arm '{base}'. {suggest(base, [*inherited, *own.arms])}"
        )

    return {**(parent.written_arms if parent else {}), **{name: resolve(name, ()) for name in own.arms}}
