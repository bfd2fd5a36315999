"""What a script file holds."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from random import Random
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from pytest_agentbench.errors import suggest
from pytest_agentbench.gateway.scripted.conversation import ScriptedConversation
from pytest_agentbench.gateway.scripted.refusals import REFUSALS
from pytest_agentbench.suite.fields import ExistingPath, Json, Pattern, Section, Text, Texts

LAST_WORD = "Done."
FAULTS = ("error", "empty", "broken", "no_usage", "stall", *REFUSALS)
_ACTIONS = ("call", "shell", "lay", "replay")


def _fault(name: str) -> str:
    if name not in FAULTS and not re.fullmatch(r"[45]\d\d", name):
        raise ValueError(f"'{name}' is neither an HTTP error status nor a fault. {suggest(name, FAULTS)}")
    return name


def _said(step: object) -> object:
    return step if isinstance(step, dict | ScriptStep) else {"say": step}


Pause = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class StepUsage(Section):
    """Token counts to report instead of those of the text."""

    input: NonNegativeInt | None = None
    output: NonNegativeInt | None = None
    cache_read: NonNegativeInt = 0
    cache_write: NonNegativeInt = 0
    cache_write_1h: NonNegativeInt = 0
    reasoning: NonNegativeInt = 0


class ScriptStep(Section):
    """One reply of the model."""

    say: Text | None = None
    call: Text | None = None
    arguments: dict[Text, Json] = Field(default={})
    shell: Text | None = None
    lay: Text | None = None
    replay: ExistingPath | None = None
    delay: Pause = 0
    pace: Pause = 0
    think: NonNegativeInt = 0
    keep_alive: Pause = 0
    usage: StepUsage | None = None
    fault: Annotated[Text, AfterValidator(_fault)] | None = None
    times: PositiveInt | None = None
    message: Text | None = None
    retry_after: Pause | None = None

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        actions = [name for name in _ACTIONS if getattr(self, name) is not None]
        if len(actions) > 1:
            raise ValueError(f"one step cannot both '{actions[0]}' and '{actions[1]}'. Make two steps")
        if self.arguments and self.call is None:
            raise ValueError("'arguments' needs 'call', the name of a tool. Add it")
        if self.fault is None and (self.times or self.message or self.retry_after is not None):
            raise ValueError("'times', 'message' and 'retry_after' describe a fault. Add 'fault'")
        return self

    @property
    def needs_shell(self) -> bool:
        return self.shell is not None or self.lay is not None


class Rule(Section):
    task: Texts = ()
    arm: Texts = ()
    model: Texts = ()
    trial: Texts = ()
    prompt: Pattern | None = None
    system: Pattern | None = None
    chance: Annotated[float, Field(ge=0, le=1)] = 1
    steps: Annotated[tuple[Annotated[ScriptStep, BeforeValidator(_said)], ...], Field(min_length=1)]

    def matches(self, conversation: ScriptedConversation, position: int) -> bool:
        cell = (conversation.task, conversation.arm, conversation.model, str(conversation.trial))
        for patterns, name in zip((self.task, self.arm, self.model, self.trial), cell, strict=True):
            if patterns and not any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns):
                return False
        for pattern, text in ((self.prompt, conversation.prompt), (self.system, conversation.system)):
            if pattern is not None and not re.search(pattern, text):
                return False
        # Drawn from the cell alone, so that a conversation stays with one rule.
        return self.chance == 1 or Random(ascii((conversation.seed, cell, position))).random() < self.chance


class Limits(Section):
    """How strict the provider is."""

    requests_per_minute: PositiveInt | None = None
    max_output: PositiveInt | None = None
    strict: bool = False


class Rules(Section):
    limits: Limits = Limits()
    rules: tuple[Rule, ...]
