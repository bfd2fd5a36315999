"""Sorts failed cells by the check that failed and by what went wrong, whatever ids, numbers and paths that names."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from pytest_agentbench.analysis.usage import was_graded
from pytest_agentbench.store.records import Status, TaskInfo
from pytest_agentbench.store.results import CellResult
from pytest_agentbench.text import clip, gist

_OF_CALLS = (
    (
        re.compile(r"It did not call (\S+?)(?: .*|\.) The nearest call is \1 .*:\n  it failed"),
        "its call of {} failed",
    ),
    (
        re.compile(r"It did not call (\S+?)(?: .*|\.) The nearest call is \1 "),
        "called {} with other arguments",
    ),
    (re.compile(r"It did not call (\S+?)\.?(?:\s|$)"), "missing call of {}"),
    (re.compile(r"It also called (\S+) "), "extra call of {}"),
    (re.compile(r"It called (\S+) "), "forbidden call of {}"),
    (re.compile("The calls are not in the order"), "calls in another order"),
)
_ENDINGS = {
    "timeout": "the agent ran out of time",
    "context_limit": "the conversation outgrew the model's context",
    "turn_limit": "the agent ran out of turns",
    "cell_budget": "the agent ran out of its arm's budget",
    "check_timeout": "the check ran out of time",
}
_ERROR_LINE = re.compile(r"^E {3,}(\S.*)|^([\w.]*(?:Error|Exception)\b.*)", re.MULTILINE)
_QUOTED = r"""(?<!\w)'[^']*'|"[^"]*"|`[^`]*`|\{.*?\}(?= [=!]= )|\[.*?\](?= [=!]= )|\{.*\}|\[.*\]"""
_ID_OR_PATH = r"\b[A-Z]{5,}\b|[^\s,;()]*(?:[\d/@]|\w\.[a-z]{1,4}\b)(?:[^\s,;()]|,(?=\d))*(?<![.:])"
_PARTICULAR = f"(?:{_QUOTED}|{_ID_OR_PATH})"
_PARTICULARS = re.compile(rf"({_PARTICULAR}(?:(?:, | or | and | ){_PARTICULAR})*)")
_MOST_KINDS = 8
"""Beyond so many kinds of message from one check, those that stand alone make one group."""
_RARE_CALLS = 2
"""Likewise, tools that had the same fault in at most so many cells share a group."""
_VARIES = "..."
NO_CAUSE = "no cause is recorded"


@dataclass(frozen=True)
class FailureGroup:
    check: str | None
    """None where the agent crashed or ran out."""
    summary: str
    count: int
    cells: tuple[str, ...]
    """As `agentbench show` takes them."""
    example: str = ""
    """The message of the first."""


@dataclass(frozen=True)
class CheckCounts:
    passed: int
    failed: int
    required: bool = True


class CellFailure(NamedTuple):
    check: str | None
    message: str
    words: tuple[str, ...]
    """What went wrong. Each second part is a particular, such as a number, which may differ within a kind."""


def failure_of(cell: CellResult, tasks: Mapping[str, TaskInfo]) -> CellFailure:
    """Returns why a failed cell failed: how its agent ended, or else the first check that decided it."""
    outcome, task = cell.outcome, tasks.get(cell.key.task)
    for check in outcome.checks:
        is_cause = outcome.reason == "check_failed" or outcome.detail.startswith(f"{check.name}: ")
        if not check.passed and is_cause and check.required and was_graded(check):
            if task and check.name in task.rubrics and check.reason == "check_failed":
                return CellFailure(check.name, check.detail, ("the judge found the rubric unmet",))
            return CellFailure(check.name, check.detail, _words(check.reason or "check_failed", check.detail))
    return CellFailure(None, outcome.detail, _words(outcome.reason or "failed", outcome.detail))


def failure_groups(cells: Iterable[CellResult], tasks: Mapping[str, TaskInfo]) -> list[FailureGroup]:
    """Returns the commonest first. Each failed cell is in exactly one."""
    kinds: dict[tuple[str | None, tuple[str, ...] | str], list[tuple[CellResult, CellFailure]]] = defaultdict(
        list
    )
    for cell in cells:
        if cell.outcome.status is Status.FAILED:
            failure = failure_of(cell, tasks)
            kinds[failure.check, failure.words[::2]].append((cell, failure))
    numbers = Counter(check for check, _ in kinds)
    for (check, words), members in list(kinds.items()):
        of_call = _call_fault(members[0][1].message)
        if numbers[check] > _MOST_KINDS and len(members) <= (_RARE_CALLS if of_call else 1):
            del kinds[check, words]
            kinds[check, of_call[0] if of_call else "messages that no other cell has"] += members
    groups = [
        FailureGroup(
            check,
            _summary([failure for _, failure in members], words),
            len(members),
            tuple(str(cell.key) for cell, _ in members),
            clip(members[0][1].message, 600),
        )
        for (check, words), members in kinds.items()
    ]
    return sorted(groups, key=lambda group: (-group.count, group.check or "", group.summary))


def check_counts(cells: Iterable[CellResult]) -> dict[str, CheckCounts]:
    counts: dict[str, list[int]] = {}
    required = set()
    for cell in cells:
        passes: dict[str, bool] = {}
        for check in cell.outcome.checks if cell.outcome.status.final else ():
            if was_graded(check):
                passes[check.name] = check.passed and passes.get(check.name, True)
            if check.required:
                required.add(check.name)
        for name, passed in passes.items():
            counts.setdefault(name, [0, 0])[not passed] += 1
    return {name: CheckCounts(passed, failed, name in required) for name, (passed, failed) in counts.items()}


def task_of(cell: str, arm: str) -> str:
    """Returns the task of a cell that is named as `TASK[ARM-TRIAL]`."""
    return cell.rpartition(f"[{arm}-")[0]


def _summary(members: Sequence[CellFailure], kind: tuple[str, ...] | str) -> str:
    """A `kind` that is a text names a group of rare ones."""
    if isinstance(kind, str):
        tools = {tool for each in members if (found := _call_fault(each.message)) for tool in found[1]}
        return kind.format(" or ".join(sorted(tools)))
    columns = zip(*{each.words for each in members}, strict=True)
    return "".join(parts[0] if len({*parts}) == 1 else _VARIES for parts in columns)


def _call_fault(message: str) -> tuple[str, tuple[str, ...]] | None:
    """Returns the words for what went wrong with a call, and the tool that they name."""
    matches = ((words, pattern.match(message)) for pattern, words in _OF_CALLS)
    return next(((words, found.groups()) for words, found in matches if found), None)


@lru_cache(maxsize=4096)
def _words(reason: str, message: str) -> tuple[str, ...]:
    if reason in _ENDINGS:
        return (_ENDINGS[reason],)
    if reason == "failed" and not message:
        return (NO_CAUSE,)
    if of_call := _call_fault(message):
        return (of_call[0].format(*of_call[1]),)
    line = _telling_line(reason, message.partition("\nPut back before the checks")[0].strip())
    lead = {"agent_error": "the agent crashed", "check_failed": ""}.get(reason, reason)
    return tuple(_PARTICULARS.split(": ".join(filter(None, (lead, line))) or "the check failed"))


def _telling_line(reason: str, message: str) -> str:
    if message.startswith("The answer "):
        return gist(message.partition(". It was:")[0].replace("The", "the", 1))
    if errors := _ERROR_LINE.findall(message):
        # pytest puts the cause first, and a traceback last.
        return gist(next((line for line, _ in errors if line), errors[-1][1]))
    lines = message.split("\n")
    if lines[-1].startswith("It exited with") and len(lines) > 1:
        return gist(lines[-2])
    return gist(lines[-1] if reason == "agent_error" else message)
