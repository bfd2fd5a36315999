"""`calls:` and `never_calls:` rules on the tool calls in the transcript."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from pytest_agentbench.checks.matching import (
    differences,
    loose_name,
    matches_anything,
    may_mean,
    search,
    shown,
    unpacked,
)
from pytest_agentbench.checks.protocol import ConversationCheck, Submission, require_observed
from pytest_agentbench.llm.conversation import ToolCall
from pytest_agentbench.store.records import CheckResult
from pytest_agentbench.suite.fields import Name, Pattern, Section, Texts, as_list
from pytest_agentbench.suite.row_values import RowList, TypedObject, structured
from pytest_agentbench.text import clip, listed


def _one_name(name: str) -> str:
    if re.search(r"[,\s]", name):
        raise ValueError(f"no tool is named {name!r}. Write several as a list, like [refund, escalate]")
    return name


class ExpectedCall(Section):
    name: Annotated[Name, AfterValidator(_one_name)]
    arguments: TypedObject = Field(default={})

    def is_met_by(self, call: ToolCall) -> bool:
        return _is_named(call, [self.name]) and not any(self.gaps(call))

    def gaps(self, call: ToolCall) -> Iterator[str]:
        yield from differences(unpacked(self.arguments), unpacked(call.arguments or {}))
        if call.failed:
            yield f"it failed: {clip(call.result or '', 200)}"

    def forbids(self, call: ToolCall) -> bool:
        """A prohibition errs towards failing, so arguments that cannot be read may be the forbidden ones."""
        given = unpacked(call.written if call.arguments is None else call.arguments)
        return _may_be_named(call.name, [self.name]) and (
            not isinstance(given, dict) or may_mean(unpacked(self.arguments), given)
        )

    def __str__(self) -> str:
        return f"{self.name} {shown(self.arguments)}" if self.arguments else self.name


def _long_form(call: object) -> object:
    if not isinstance(call, dict):
        return {"name": call}
    if isinstance(call.get("name"), str):
        return call
    if len(call) != 1:
        raise ValueError("write a call as TOOL, {TOOL: {ARGUMENT: value}} or {name: TOOL, arguments: {...}}")
    ((name, arguments),) = call.items()
    return {"name": name, "arguments": {} if arguments is None else arguments}


def _every_tool(value: object) -> object:
    word = str(value).lower()
    return ["*"] if word == "true" else [] if word == "false" else structured(value)


_Calls = Annotated[
    tuple[Annotated[ExpectedCall, BeforeValidator(_long_form)], ...],
    BeforeValidator(lambda value: as_list(structured(value))),
    WithJsonSchema({"type": ["array", "string", "object"]}),
]


def _leaves_some(pattern: str) -> str:
    if matches_anything(pattern):
        raise ValueError("this matches every result, so no call would count. Write it like ^Error")
    return pattern


_Ignored = Annotated[Pattern, AfterValidator(_leaves_some)]
_IGNORE_RESULTS = "Calls whose result has this regular expression in it are left out."


def _is_written_empty(keys: object, key: str) -> bool:
    value = keys.get(key) if isinstance(keys, dict) else None
    return isinstance(value, list | tuple) and not value and not isinstance(value, RowList)


class CallsCheck(ConversationCheck):
    reads_calls = True

    calls: _Calls = Field(description="Each was called. Arguments that are not named are free.")
    in_order: bool = Field(default=False, description="The calls came in this order.")
    no_other: Annotated[
        Texts, BeforeValidator(_every_tool), WithJsonSchema({"type": ["array", "string", "boolean"]})
    ] = Field(default=(), description="No further call of these tools, or with `true` of any.")
    ignore_results: _Ignored | None = Field(default=None, description=_IGNORE_RESULTS)

    @model_validator(mode="before")
    @classmethod
    def _can_fail(cls, keys: Any) -> Any:
        if _is_written_empty(keys, "calls") and not keys.get("no_other"):
            raise ValueError("'calls: []' cannot fail. List a call, or add 'no_other: true' to allow none")
        return keys

    def grade(self, work: Submission) -> CheckResult:
        work = work.of_turn(self.turn)
        counted = _calls_of(work, self.ignore_results)
        made = _without_lost(counted, work.transcript.tool_calls)
        fits = [[place for place, call in enumerate(made) if each.is_met_by(call)] for each in self.calls]
        limited = {place for place, call in enumerate(made) if _may_be_named(call.name, self.no_other)}
        matched = _match(fits, limited)
        spare = [call for place, call in enumerate(made) if place not in matched]
        problems = [
            _missing(each, spare, bool(fits[number]))
            for number, each in enumerate(self.calls)
            if number not in matched.values()
        ]
        if not problems:
            further = sorted(limited - matched.keys())
            problems = [f"It also called {_shown(made[place])} (no_other)." for place in further]
        if not problems and self.in_order and not _fits_in_order(fits, limited, len(made)):
            problems = [f"The calls are not in the order {', '.join(each.name for each in self.calls)}."]
        if not problems:
            return self.result(True)
        names = listed([call.name for call in made], 40) or "none"
        if ignored := len(work.transcript.tool_calls) - len(counted):
            names += f"; {ignored} left out by ignore_results"
        return self.result(False, "\n".join([*problems[:10], f"Its calls: {names}."]))


class NeverCallsCheck(ConversationCheck):
    reads_calls = True

    never_calls: _Calls = Field(description="None of these was called.")
    ignore_results: _Ignored | None = Field(default=None, description=_IGNORE_RESULTS)

    @model_validator(mode="before")
    @classmethod
    def _can_fail(cls, keys: Any) -> Any:
        if _is_written_empty(keys, "never_calls"):
            raise ValueError("'never_calls: []' cannot fail. List a tool, or '*' for all")
        return keys

    def grade(self, work: Submission) -> CheckResult:
        made = _calls_of(work.of_turn(self.turn), self.ignore_results)
        banned = [call for call in made if any(each.forbids(call) for each in self.never_calls)]
        return self.result(not banned, "\n".join(f"It called {_shown(call)}." for call in banned[:10]))

    def not_among(self, tools: Sequence[str]) -> list[str]:
        """The names that fit none of these tools."""
        names = dict.fromkeys(each.name for each in self.never_calls)
        return [name for name in names if not any(_may_be_named(tool, [name]) for tool in tools)]


def _calls_of(work: Submission, ignored: str | None) -> list[ToolCall]:
    require_observed(work.transcript, "calls")
    return [
        call
        for call in work.transcript.tool_calls
        if not (ignored and call.result is not None and search(ignored, call.result, work.task.check_timeout))
    ]


def _without_lost(calls: Sequence[ToolCall], every: Sequence[ToolCall]) -> list[ToolCall]:
    """Leaves out a call with no result that was made again and then got one: its reply never reached the agent."""
    answered, lost = set(), set()
    for call in reversed(every):
        same = (call.name, json.dumps(call.arguments or call.written, sort_keys=True))
        if call.result is not None:
            answered.add(same)
        elif same in answered:
            lost.add(id(call))
    return [call for call in calls if id(call) not in lost]


def _may_be_named(name: str, patterns: Iterable[str]) -> bool:
    """Tells whether a name fits in any spelling, or once a prefix such as `functions.` is taken off."""
    return any(
        loose_name(each) == loose_name(pattern) or fnmatchcase(each.casefold(), pattern.casefold())
        for pattern in patterns
        for each in (name, re.split(r"__|[./:]", name)[-1])
    )


def _is_named(call: ToolCall, patterns: Iterable[str]) -> bool:
    return any(call.name == pattern or fnmatchcase(call.name, pattern) for pattern in patterns)


def _match(fits: Sequence[Sequence[int]], first: Collection[int]) -> Mapping[int, int]:
    """A largest matching from calls to expectations, with as many as can be of the calls in `first`.

    Giving each expectation its first fit would not do: a loose one could take the only call that a strict one has.
    """
    meets: dict[int, list[int]] = {}
    for expectation, calls in enumerate(fits):
        for call in calls:
            meets.setdefault(call, []).append(expectation)
    taken: dict[int, int] = {}

    def assign(call: int, tried: set[int]) -> bool:
        for expectation in sorted(meets[call], key=taken.__contains__):
            if expectation not in tried:
                tried.add(expectation)
                if expectation not in taken or assign(taken[expectation], tried):
                    taken[expectation] = call
                    return True
        return False

    for call in sorted(meets, key=lambda call: (call not in first, call)):
        if len(taken) < len(fits):
            assign(call, set())
    return {call: expectation for expectation, call in taken.items()}


def _fits_in_order(fits: Sequence[Sequence[int]], limited: Collection[int], calls: int) -> bool:
    """`met` holds each number of expectations that the calls so far can have met. No limited call is skipped."""
    wanted, met = [set(places) for places in fits], {0}
    for call in range(calls):
        further = {number + 1 for number in met if number < len(wanted) and call in wanted[number]}
        met = further if call in limited else met | further
    return len(wanted) in met


def _missing(wanted: ExpectedCall, spare: Sequence[ToolCall], used_up: bool) -> str:
    lead = f"It did not call {wanted}{' often enough' if used_up else ''}."
    if namesakes := [call for call in spare if _is_named(call, [wanted.name])]:
        gaps = [list(wanted.gaps(call)) for call in namesakes]
        gap, nearest = min(zip(gaps, namesakes, strict=True), key=lambda pair: len(pair[0]))
        return "\n  ".join([f"{lead} The nearest call is {_shown(nearest)}:", *gap])
    by_name = {call.name: call for call in spare}
    alike = difflib.get_close_matches(wanted.name, by_name, n=1)
    return f"{lead} The nearest call is {_shown(by_name[alike[0]])}." if alike else lead


def _shown(call: ToolCall) -> str:
    return f"{call.name} {clip(call.arguments_text, 400)}"
