"""An arm: one way to run an agent."""

from __future__ import annotations

import re
from pathlib import Path, PurePosixPath
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, WithJsonSchema

from pytest_agentbench.suite.environments import EnvironmentSpec
from pytest_agentbench.suite.fields import (
    Command,
    Commands,
    ExistingPath,
    Json,
    MountPoint,
    Name,
    Place,
    Section,
    Text,
    Texts,
    Variables,
    as_list,
    mount_point,
    overlay,
)
from pytest_agentbench.suite.http import HttpService
from pytest_agentbench.suite.mcp import McpSections
from pytest_agentbench.suite.models import Dollars

KIND_KEYS = ("agent", "command", "function", "python", "http", "replay")
MAIN_ROLE = "model"


class Mount(Section):
    """A file or folder of the host that an arm's jails show."""

    path: ExistingPath = Field(description="The file or folder to show.")
    ref: Text | None = Field(default=None, description="Show it as it is at this git branch, tag or commit.")


def _destination(name: str) -> str:
    name = name.removeprefix("/workspace/")
    if ".." in PurePosixPath(name).parts:
        raise ValueError(
            f"'{name}' leaves its folder. Start with ~/ for the home, or with nothing for /workspace"
        )
    return mount_point(name) if name.startswith("/") else name


def function_name(name: str) -> str:
    if not re.fullmatch(r"[\w./-]+:[\w.]+", name):
        raise ValueError(
            f"'{name}' names no function. Write it as module:function, such as shop.agent:answer"
        )
    return name


def _skills(path: Path) -> Path:
    if not any(path.glob("*/SKILL.md")):
        raise ValueError(f"{path.name} has no NAME/SKILL.md. Name the folder that holds the skills' folders")
    return path


_Mount = Annotated[Mount, BeforeValidator(lambda value: {"path": value} if isinstance(value, str) else value)]


def _levels(matrix: object) -> object:
    """Brings each way of writing a factor to one: by each level's name, the keys that it sets."""
    if not isinstance(matrix, dict):
        return matrix
    factors = {}
    for factor, levels in matrix.items():
        if not levels or not isinstance(levels, list | dict):
            raise ValueError(f"'{factor}' needs levels. Write a list, or a mapping from a name to each")
        if isinstance(levels, list):
            if any(isinstance(level, list | dict | None) for level in levels):
                raise ValueError(f"the levels of '{factor}' need names. Write them as 'name: value'")
            named = {getattr(level, "written", None) or str(level): level for level in levels}
            if len(named) < len(levels):
                raise ValueError(f"'{factor}' has a level twice. Remove one")
            levels = named
        is_key = factor in ArmSection.model_fields or not all(
            isinstance(each, dict) for each in levels.values()
        )
        factors[factor] = {name: {factor: level} if is_key else level for name, level in levels.items()}
        if any(key in ("extends", "matrix") for keys in factors[factor].values() for key in keys):
            raise ValueError("a level cannot set 'extends' or 'matrix'. Give it the keys themselves")
    return factors


class ArmSection(Section):
    """An arm's keys as they are written, or those that a level of its `matrix` sets."""

    extends: Name | None = Field(default=None, description="The arm whose keys this one starts from.")
    ref: Text | None = Field(
        default=None, description="The git branch, tag or commit that its keys, models and files come from."
    )
    agent: Name | None = Field(
        default=None, description="A built-in agent, or a program that we know how to drive."
    )
    command: Command | None = Field(
        default=None, description="Any program. The prompt is its input, the answer its output."
    )
    function: Annotated[Text, AfterValidator(function_name)] | None = Field(
        default=None,
        description="`module:function` of the project, run in the jail. It is handed the prompt.",
    )
    python: Text | None = Field(
        default=None,
        description="`module:function`, beside `suite.yaml` or importable. It is handed the cell.",
    )
    http: HttpService | None = Field(
        default=None, description="A service that gets each prompt in a request."
    )
    replay: ExistingPath | None = Field(
        default=None, description="Recorded answers, with `task_id` and `completion`."
    )
    model: Name | None = Field(default=None, description="A key of the suite's `models`, or `PROVIDER/ID`.")
    models: dict[Name, Name] = Field(default={}, description="Further models, by the role that each plays.")
    system: Text | None = Field(default=None, description="The system prompt; a program's own is added to.")
    tools: Texts | None = Field(default=None, description="The only tools that the agent may use.")
    mcp: McpSections = Field(default={}, description="MCP servers by name, added to the task's.")
    max_turns: PositiveInt | None = Field(default=None, description="Most model requests in a cell.")
    max_context: PositiveInt | None = Field(
        default=None, description="Most tokens in a `tools` conversation."
    )
    budget: Dollars | None = Field(default=None, description="Most USD for one cell.")
    program: Text | None = Field(
        default=None, description="The agent program's path. Default: found on `PATH`."
    )
    args: Texts = Field(default=(), description="Further arguments for the agent program.")
    env: Variables = Field(
        default={}, description="Variables for the agent. `${NAME}` is the host's, and is redacted."
    )
    files: dict[Annotated[Text, AfterValidator(_destination)], ExistingPath | None] = Field(
        default={},
        description="Files to copy in: `~/x` in the home, `x` in the workspace, `/x` read-only. `null` takes one away.",
    )
    skills: Annotated[ExistingPath, AfterValidator(_skills)] | None = Field(
        default=None, description="A folder with a folder and `SKILL.md` for each skill of the agent's."
    )
    mounts: dict[MountPoint, _Mount] = Field(
        default={}, description="Folders to show read-only, frozen when the run starts."
    )
    setup: Commands = Field(
        default=(), description="Run once in a jail, in the first mount. It may write to mounts and home."
    )
    depends: Annotated[tuple[ExistingPath, ...], BeforeValidator(as_list)] = Field(
        default=(), description="Further files and folders on the host that are part of the arm."
    )
    project: ExistingPath | None = Field(
        default=None,
        description="The agent's files, shown at `/project`. Default for `function`: the suite's git checkout.",
    )
    environment: EnvironmentSpec | None = Field(default=None, description="The project's dependencies.")
    ignore: Texts = Field(
        default=("/README*", "/LICENSE*", "/CHANGELOG*", "/.github/"),
        description="Files of the project that are no part of the arm, written as in `.gitignore`.",
    )
    options: dict[Text, Json] = Field(
        default={}, description="Anything that a `python` arm should get as `cell.arm.options`."
    )
    matrix: Annotated[
        dict[Name, dict[Name, ArmSection]],
        BeforeValidator(_levels),
        WithJsonSchema({"type": "object", "additionalProperties": {"type": ["array", "object"]}}),
    ] = Field(default={}, description="Keys with several values each. Every combination is an arm.")


class Checkout(NamedTuple):
    """A commit's files, laid out apart from the repository's working tree."""

    repository: Path
    folder: Path
    commit: str = ""

    def place_of(self, path: Path) -> Path:
        """Where the checkout has a path of the working tree. Any other stays as it is."""
        for found in (path, path.parent.resolve() / path.name, path.resolve()):
            if found.is_relative_to(self.repository):
                return self.folder / found.relative_to(self.repository)
        return path

    def origin_of(self, path: Path) -> Path:
        """The reverse of `place_of`."""
        return self.repository / path.relative_to(self.folder) if path.is_relative_to(self.folder) else path


class Arm(ArmSection):
    """An arm with its `extends` resolved."""

    name: str = ""
    place: Place = Place(Path())
    """Where its agent is named. A `python` module is looked for beside that file first."""
    root: Path = Path()
    """pytest's root folder."""
    checkout: Checkout | None = None
    """Where the files of its `ref` lie."""
    in_matrix: str | None = None
    """The arm whose `matrix` made it."""
    factors: dict[str, str] = Field(default={})
    """Its level of each of that matrix's factors."""

    @property
    def kind(self) -> str:
        """The name of its agent, or else `command`, `function`, `python`, `http` or `replay`."""
        return self.agent or next(key for key in KIND_KEYS if getattr(self, key) is not None)

    @property
    def shows_project(self) -> bool:
        """Whether its jail has `/project`. A `python` arm reads the project where it lies."""
        return bool(self.function or self.project or self.environment) and not self.python

    @property
    def roles(self) -> dict[str, str]:
        """From each role to the name of its model."""
        return ({MAIN_ROLE: self.model} if self.model else {}) | self.models


def extend(base: Arm | None, section: ArmSection, name: str, place: Place) -> Arm:
    kinds = [key for key in KIND_KEYS if getattr(section, key) is not None]
    if len(kinds) > 1:
        raise place.error(f"arm '{name}' has both '{kinds[0]}' and '{kinds[1]}'. Keep one.")
    if base is None and not (kinds or section.matrix):
        raise place.error(
            f"arm '{name}' does not say what runs. Add one of: {', '.join(KIND_KEYS)}, extends."
        )
    start = base or Arm(place=place)
    if kinds:
        start = start.model_copy(update={**dict.fromkeys(KIND_KEYS), "place": place})
    own = Arm.model_construct(**{key: getattr(section, key) for key in section.model_fields_set})
    return overlay(start, own).model_copy(update={"name": name})
