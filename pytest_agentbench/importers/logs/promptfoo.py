"""promptfoo's results, from `promptfoo eval -o results.json`. An arm is a provider with a prompt."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

from pydantic import Field

from pytest_agentbench.importers.logs.samples import (
    LONGEST_DETAIL,
    Amount,
    ArmTraits,
    Log,
    LoggedCell,
    Record,
    Score,
    TranscriptBuilder,
    Words,
    as_json,
    require_version,
    text_of,
    token_metrics,
)
from pytest_agentbench.llm.transcript import TranscriptEntry
from pytest_agentbench.store.records import CheckResult, Outcome, Status
from pytest_agentbench.suite.parsing import parse
from pytest_agentbench.text import clip, count

_VERSION = 3
_ERROR = 2
_TIMED_OUT = "Evaluation timed out after"
_OUT_OF_TIME = "Evaluation exceeded max duration"


class _Provider(Record):
    id: Words = ""
    label: Words | None = None


class _Prompt(Record):
    raw: Words = ""
    label: Words = ""


class _Test(Record):
    description: Words | None = None
    vars: dict[Words, object] | None = None
    assertions: object = Field(default=None, alias="assert")

    @property
    def names(self) -> tuple[str, str, str]:
        """From the plainest to one that no other test has. None depends on its place in the file."""
        given = {name: value for name, value in (self.vars or {}).items() if not name.startswith("_")}
        values = ", ".join(f"{name}={text_of(value)}" for name, value in sorted(given.items()))
        long = " ".join(f"{self.description or ''} {values}".split())[:100] or "test"
        mark = hashlib.sha256(as_json([self.description, given, self.assertions]).encode()).hexdigest()[:8]
        return self.description or long, long, f"{long} {mark}"


class _Tokens(Record):
    prompt: Amount = 0
    completion: Amount = 0


class _Response(Record):
    output: object = None
    cost: Amount | None = None
    cached: bool | None = None
    tokenUsage: _Tokens | None = None


class _Assertion(Record):
    type: Words = "assertion"


class _GradeMetadata(Record):
    graderError: object = None


class _PromptfooGrade(Record):
    passed: bool = Field(alias="pass")
    reason: Words | None = None
    assertion: _Assertion | None = None
    componentResults: list[_PromptfooGrade | None] | None = None
    metadata: _GradeMetadata | None = None

    def grader_errors(self) -> Iterator[str]:
        """Yields what each grader that broke said, at any depth."""
        if self.metadata and self.metadata.graderError:
            yield self.reason or "Its grader broke."
        for part in filter(None, self.componentResults or ()):
            yield from part.grader_errors()


class _PromptfooRow(Record):
    provider: _Provider
    prompt: _Prompt
    testCase: _Test
    success: bool
    testIdx: int = 0
    promptIdx: int = 0
    score: Score | None = None
    namedScores: dict[Words, Score | None] | None = None
    failureReason: int | None = None
    error: Words | None = None
    latencyMs: Amount | None = None
    response: _Response | None = None
    gradingResult: _PromptfooGrade | None = None


class _PromptfooResults(Record):
    results: list[_PromptfooRow]


class _PromptfooConfig(Record):
    description: Words | None = None


class _File(Record):
    evalId: str | None = None
    results: _PromptfooResults
    config: _PromptfooConfig = _PromptfooConfig.model_construct()


def recognizes(document: Mapping[str, object]) -> bool:
    results = document.get("results")
    return isinstance(results, dict) and "version" in results


def read_document(document: Mapping[str, object], path: Path) -> Log:
    results = document["results"]
    assert isinstance(results, dict)
    require_version(results["version"], _VERSION, "promptfoo's results", path)
    file = parse(_File, document, path)
    rows = sorted(file.results.results, key=lambda row: (row.testIdx, row.promptIdx))
    tests = [row.testCase.names for row in rows]
    tasks, arms = _task_names(tests), _arms(rows)
    suite = file.config.description or "promptfoo"
    samples = [
        LoggedCell(
            suite,
            tasks[test],
            arms[row.promptIdx],
            _outcome(row),
            _cost(row),
            partial(_transcript, row),
            reply=as_json(row.response.output) if row.response else None,
            cached=bool(row.response and row.response.cached),
        )
        for row, test in zip(rows, tests, strict=True)
    ]
    notes = ["Read from promptfoo's results."]
    if cached := sum(bool(row.response and row.response.cached) for row in rows):
        notes.append(
            f"{count(cached, 'result')} came from its cache, and each reply counts once. Use --no-cache."
        )
    return Log(path, samples, notes, file.evalId)


def _task_names(tests: Iterable[tuple[str, str, str]]) -> dict[tuple[str, str, str], str]:
    distinct = set(tests)
    uses = Counter(name for names in distinct for name in set(names))
    return {names: next((name for name in names if uses[name] == 1), names[-1]) for names in distinct}


def _arms(rows: Iterable[_PromptfooRow]) -> dict[int, ArmTraits]:
    """By column. A provider that is listed twice with no label differs in settings that the rows do not hold."""
    columns = {row.promptIdx: row for row in rows}
    templates = list(dict.fromkeys(row.prompt.label for _, row in sorted(columns.items())))
    seen: Counter[tuple[str, str]] = Counter()
    arms = {}
    for column, row in sorted(columns.items()):
        label = row.prompt.label
        prompt = label if re.fullmatch(r"[\w.-]{1,40}", label) else f"prompt{templates.index(label) + 1}"
        seen[pair := (row.provider.label or row.provider.id, prompt)] += 1
        arms[column] = ArmTraits(*pair, as_json([label, seen[pair]]))
    return arms


def _cost(row: _PromptfooRow) -> float | None:
    """The row's own `cost` is 0 where the price is not known."""
    return row.response.cost if row.response and not row.response.cached else None


def _outcome(row: _PromptfooRow) -> Outcome:
    fresh = not (row.response and row.response.cached)
    metrics = {f"score_{name}": value for name, value in (row.namedScores or {}).items() if value is not None}
    if (
        fresh
        and row.response
        and (tokens := row.response.tokenUsage)
        and (tokens.prompt or tokens.completion)
    ):
        metrics |= token_metrics(tokens.prompt, tokens.completion)
    seconds = row.latencyMs / 1000 if fresh and row.latencyMs is not None else None
    said = clip(row.error or "", LONGEST_DETAIL)
    if said.startswith(_OUT_OF_TIME):
        return Outcome.of("stopped", said)
    if said.startswith(_TIMED_OUT):
        return Outcome(Status.FAILED, "timeout", said, 0, seconds, (), metrics)
    if row.failureReason == _ERROR or (said and not row.gradingResult):
        return Outcome(Status.ERROR, "provider", said, None, seconds, (), metrics)
    for broke in row.gradingResult.grader_errors() if row.gradingResult else ():
        return Outcome(Status.ERROR, "check_error", clip(broke, LONGEST_DETAIL), None, seconds, (), metrics)
    parts = filter(None, (row.gradingResult and row.gradingResult.componentResults) or ())
    checks = tuple(
        CheckResult(
            part.assertion.type if part.assertion else "assertions",
            part.passed,
            reason=None if part.passed else "check_failed",
            detail=clip(part.reason or "", LONGEST_DETAIL),
        )
        for part in parts
    )
    status, reason = (Status.PASSED, None) if row.success else (Status.FAILED, "check_failed")
    return Outcome(status, reason, "" if checks else said, row.score, seconds, checks, metrics)


def _transcript(row: _PromptfooRow) -> Iterator[TranscriptEntry]:
    builder = TranscriptBuilder()
    builder.say("user", row.prompt.raw)
    if row.response and row.response.output is not None:
        builder.say("model", row.response.output)
    return iter(builder.entries)
