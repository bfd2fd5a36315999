"""A task: a prompt, a starting workspace, and checks that the agent never sees."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    PositiveInt,
    SerializeAsAny,
    Tag,
    ValidationInfo,
)

from pytest_agentbench.errors import suggest
from pytest_agentbench.suite.environments import EnvironmentSpec
from pytest_agentbench.suite.fields import (
    Command,
    Commands,
    ExistingPath,
    InnerPath,
    Json,
    Name,
    Place,
    Seconds,
    Section,
    Text,
    Texts,
    Variables,
    as_list,
)
from pytest_agentbench.suite.jail import JailSettings
from pytest_agentbench.suite.mcp import McpSections
from pytest_agentbench.suite.parsing import parse
from pytest_agentbench.suite.row_values import structured

RESERVED_TAGS = {"agentbench", "skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings"}
RESERVED_TAGS |= {"timeout", "flaky", "asyncio", "anyio", "xdist_group"}


class CheckSpec(Section):
    """What the suite's reader knows of a check. `Check` adds how it grades."""

    takes_answer: ClassVar[bool] = False
    """Whether it fills in `{{ answer }}`."""

    uses_solution: ClassVar[bool] = False
    """Whether it may ask what the task's solution does."""

    reads_calls: ClassVar[bool] = False
    """Whether it needs tool calls, which no task's solution makes."""

    name: Name | None = Field(default=None, description="What reports and gates call it. Default: its kind.")
    required: bool = Field(default=True, description="With `false` it is only counted, and decides no cell.")

    @property
    def score_range(self) -> tuple[float, float] | None:
        """The lowest and highest score that it gives, if it knows them."""
        return None

    @property
    def score_of_nothing(self) -> float | None:
        """What work scores when this check can give it no number. None if the check never scores."""
        return None

    @property
    def judge_models(self) -> tuple[str | None, ...]:
        """The models that it asks, so that their keys and prices are checked first. None is the suite's `judge`."""
        return ()

    @property
    def test_paths(self) -> tuple[str, ...]:
        """The files and folders in the workspace whose tests it runs. Those tests are put back before it."""
        return ()

    @property
    def in_place(self) -> bool:
        """Whether it needs the agent's own jail, still running. Such work cannot be graded later."""
        return False


_NO_KINDS = {*CheckSpec.model_fields, "turn"}
"""The keys that several kinds of check have."""


class Service(Section):
    """A process in the jail that the task needs, such as a web server."""

    run: Command = Field(description="Starts before the agent, and is killed with it.")
    port: Annotated[int, Field(gt=0, lt=65536)] | None = Field(
        default=None, description="Waited for before the agent."
    )
    gateway: bool = Field(
        default=False, description="It gets the agent's variables, and its model requests count as the arm's."
    )


class EarlierMessage(Section):
    """One message of a task's `history`."""

    role: Literal["user", "assistant"] = Field(description="`user` or `assistant`.")
    content: Text = Field(description="What was said.")


class SimulatedUser(Section):
    """A model that plays the user."""

    model: Name = Field(description="A key of the suite's `models`, or `PROVIDER/ID`.")
    goal: Annotated[Text, Field(pattern=r"\S")] = Field(
        description="Who the user is, and what they know and want. The agent never sees it."
    )
    max_turns: PositiveInt = Field(default=10, description="Most messages that it sends.")


class FileCopy(Section):
    """A file or folder of the host in a task's `fixture`, `validation` or `solution`."""

    path: ExistingPath = Field(description="The file or folder to copy.")


def _folder(path: Path) -> Path:
    if not path.is_dir():
        raise ValueError(f"{path.name} is a file. Name a folder, or write {{{path.name}: {{path: FILE}}}}")
    return path


def _tag(tag: str) -> str:
    if tag in RESERVED_TAGS or tag.startswith("_"):
        raise ValueError(f"tags are markers, and pytest gives '{tag}' a meaning of its own. Choose another")
    if not tag or any(character.isspace() or character in "():" for character in tag):
        raise ValueError(
            f"'{tag}' cannot be a marker. List tags as [one, two], with no spaces or colons in one"
        )
    return tag


def as_tags(words: Iterable[object]) -> list[str]:
    """Another tool's words, made fit to be markers."""
    tags = [re.sub(r"[\s():]+", "-", str(word)).strip("-_") for word in words]
    return list(dict.fromkeys(f"{tag}-task" if tag in RESERVED_TAGS else tag for tag in tags if tag))


def _without_blanks(tags: object) -> object:
    """A dataset's row may have an empty cell where others have a tag, or space around one."""
    given = tags if isinstance(tags, list | tuple) else [tags]
    return [tag for each in given if (tag := each.strip() if isinstance(each, str) else each) != ""]


def _earlier_messages(value: object) -> object:
    """A table's cell holds them as JSON, or is empty."""
    return structured(value) or ()


def _shape(value: object) -> str:
    return "mapping" if isinstance(value, Mapping | Section) else "plain"


_Content = Annotated[
    Annotated[Text, Tag("plain")] | Annotated[FileCopy, Tag("mapping")], Discriminator(_shape)
]
Tree = Annotated[
    Annotated[ExistingPath, AfterValidator(_folder), Tag("plain")]
    | Annotated[dict[InnerPath, _Content], Tag("mapping")],
    Discriminator(_shape),
]
"""A folder, or its files by name: each as text, or as `{path: FILE}`."""
_Paths = Annotated[tuple[InnerPath, ...], BeforeValidator(as_list)]
Tags = Annotated[tuple[Annotated[Text, AfterValidator(_tag)], ...], BeforeValidator(_without_blanks)]


def _parse_checks(value: object, info: ValidationInfo) -> object:
    if value == "none":
        return ()
    if not value or isinstance(value, str):
        raise ValueError("list at least one check, or write 'checks: none' for a task that is only measured")
    context = info.context or {}
    lines = getattr(value, "lines", {})
    return [
        _parse_check(item, context["checks"], Place(context["file"], lines.get(index, context.get("line"))))
        for index, item in enumerate(value if isinstance(value, list | tuple) else [value])
    ]


_Checks = Annotated[tuple[SerializeAsAny[CheckSpec], ...], BeforeValidator(_parse_checks)]


class Step(Section):
    """One part of a task with `steps`: a new conversation in the same container, with a check of its own."""

    name: Name = Field(description="What reports call it.")
    prompt: Text = Field(description="What the agent is asked.")
    fixture: Tree | None = Field(default=None, description="Copied into the working directory first.")
    setup: Commands = Field(default=(), description="Run after that.")
    validation: Tree | None = Field(default=None, description="Its check's `/tests`. Default: the task's.")
    solution: Tree | None = Field(default=None, description="Default: the task's.")
    solution_command: Command | None = Field(default=None, description="Default: the task's.")
    timeout: Seconds | None = Field(default=None, description="For this step alone. Default: the task's.")
    setup_timeout: Seconds | None = Field(default=None, description="Default: the task's.")
    check_timeout: Seconds | None = Field(default=None, description="Default: the task's.")
    checks: _Checks = Field(description="One `harbor` check.")
    min_reward: dict[Text, float] = Field(
        default={}, description="Later steps run only if its rewards reach these, such as `{reward: 1}`."
    )


class Task(Section):
    """A prompt, a starting workspace, and checks that the agent never sees."""

    id: Name = Field(default="", description="Default: its folder's name.")
    history: Annotated[tuple[EarlierMessage, ...], BeforeValidator(_earlier_messages)] = Field(
        default=(), description="What was said before the first prompt."
    )
    prompt: Text = Field(default="", description="What the agent is asked.")
    prompt_file: ExistingPath | None = Field(default=None, description="A file that holds the prompt.")
    turns: Texts = Field(default=(), description="Several prompts, sent one by one in one conversation.")
    user: SimulatedUser | None = Field(
        default=None, description="A model that writes the prompts, after `prompt` if there is one."
    )
    steps: tuple[Step, ...] = Field(
        default=(), description="In place of `prompt`, with `jail.workdir` and a `steps` check."
    )
    system: Text | None = Field(default=None, description="The system prompt, for arms that set none.")
    tools: Texts | None = Field(default=None, description="The only tools that the agent may use.")
    tags: Tags = Field(default=(), description="Markers for `-m`, and slices for gates and reports.")
    group: Name | None = Field(
        default=None, description="Tasks of one group count as one in `general` intervals."
    )
    data: dict[Text, Json] = Field(
        default={}, description="Anything that a `python` arm should get as `cell.task.data`."
    )
    fixture: Tree | None = Field(default=None, description="Copied to `/workspace`. Default: `fixture/`.")
    validation: Tree | None = Field(
        default=None, description="Seen by checks at `/validation`. Default: `validation/`."
    )
    solution: Tree | None = Field(
        default=None, description="Laid over the fixture by `oracle`. Default: `solution/`."
    )
    solution_answer: Text | None = Field(default=None, description="What `oracle` answers.")
    solution_command: Command | None = Field(
        default=None, description="`oracle` runs this, with `solution` at `/solution`."
    )
    git: Literal["fresh", "keep"] | None = Field(
        default=None,
        description="`fresh` makes the fixture one commit, the default if it has a `.git`; `keep` keeps history.",
    )
    patch: bool = Field(
        default=False,
        description="The work is the diff of a git repository, which checks apply to an untouched copy.",
    )
    needs: Texts = Field(default=(), description="Programs without which the task is skipped.")
    env: Variables = Field(default={}, description="Variables for its set-up, agent and checks.")
    environment: EnvironmentSpec | None = Field(
        default=None, description="The fixture's dependencies. Default: the suite's."
    )
    jail: JailSettings = Field(
        default=JailSettings.model_construct(), description="Laid over the suite's `jail`."
    )
    setup: Commands = Field(default=(), description="Run in the jail before the agent, with no model access.")
    services: tuple[Service, ...] = Field(default=(), description="Alive while the agent works.")
    mcp: McpSections = Field(default={}, description="MCP servers by name, whose tools the agent gets.")
    skills: Text | None = Field(
        default=None,
        description="A folder in the jail with a folder and `SKILL.md` for each skill of the agent's.",
    )
    timeout: Seconds = Field(default=300, description="Seconds for the agent, over all turns.")
    setup_timeout: Seconds = Field(
        default=300, description="Seconds for each set-up command and each service to start."
    )
    check_timeout: Seconds = Field(default=60, description="Seconds for each check.")
    protect: _Paths = Field(default=(), description="Files and folders that are put back before each check.")
    editable: _Paths = Field(
        default=(), description="Tests, their configuration and dependencies that the agent may change."
    )
    checks: _Checks = Field(default=(), description="All must pass. `none` only measures.")

    @property
    def prompts(self) -> tuple[str, ...]:
        """One for each turn."""
        return self.turns or tuple(step.prompt for step in self.steps) or (self.prompt,)

    @property
    def score_range(self) -> tuple[float, float] | None:
        """The lowest and highest score, if one of its checks states them."""
        return next((check.score_range for check in self.required_checks if check.score_range), None)

    @property
    def required_checks(self) -> list[CheckSpec]:
        """The checks that decide a cell. A task with none is only measured."""
        return [check for check in self.checks if check.required]

    @property
    def check_names(self) -> tuple[str, ...]:
        """The name of each check. One with no name has its kind's, and equal names are numbered."""
        names = [
            check.name or next(key for key in type(check).model_fields if key not in _NO_KINDS)
            for check in self.checks
        ]
        return tuple(
            f"{name} {names[: index + 1].count(name)}" if names.count(name) > 1 else name
            for index, name in enumerate(names)
        )

    @property
    def checked_in_place(self) -> bool:
        """Whether a check needs the agent's own jail."""
        return any(check.in_place for check in self.checks)

    @property
    def has_solution(self) -> bool:
        """Whether `oracle` has anything to apply."""
        return bool(self.solution or self.solution_command) or self.solution_answer is not None

    @property
    def needs_model(self) -> bool:
        """Whether it cannot be tried with its solution alone: it has a user, servers, a judge or a check on calls."""
        return bool(self.user or (self.mcp and not (self.solution_command or self.steps))) or any(
            check.reads_calls or check.judge_models for check in self.checks
        )

    def at(self, step: Step) -> Task:
        """The task that one of its steps is."""
        keys = {key: value for key, value in step if value and key in Task.model_fields}
        return self.model_copy(update={"steps": (), "setup": (), "fixture": None, **keys})


def _parse_check(item: object, kinds: Mapping[str, type[CheckSpec]], place: Place) -> CheckSpec:
    if not isinstance(item, dict) or not item:
        raise place.error(
            f"a check is written as 'KIND: value', such as 'run: make test'. {suggest('', kinds)}"
        )
    named = [key for key in item if key in kinds]
    if not named:
        word = str(next((key for key in item if key not in _NO_KINDS), "name"))
        raise place.error(f"unknown kind of check '{word}'. {suggest(word, kinds)}")
    if len(named) > 1:
        raise place.error(f"'{named[0]}' and '{named[1]}' are two checks. Start each with its own '- '.")
    return parse(kinds[named[0]], item, place.file, place.line)
