"""Inspect's logs, as `.eval` or `.json`. One log is one model on one task, whose samples are our tasks."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import dropwhile
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from pytest_agentbench.errors import UserError
from pytest_agentbench.importers.logs.samples import (
    EARLIEST,
    LONGEST_DETAIL,
    MAX_BYTES,
    Amount,
    ArmTraits,
    Log,
    LoggedCell,
    Moment,
    Record,
    TranscriptBuilder,
    Words,
    as_json,
    parse_json,
    require_version,
    token_metrics,
)
from pytest_agentbench.llm.transcript import TranscriptEntry
from pytest_agentbench.store.records import CheckResult, Outcome, Status
from pytest_agentbench.suite.parsing import parse
from pytest_agentbench.suite.suites import MAX_CELLS
from pytest_agentbench.text import clip

_VERSION = 2
_GRADES = {"C": 1, "P": 0.5, "I": 0, "N": 0}
_WORDS = {"yes": 1, "true": 1, "no": 0, "false": 0}
_REASON_OF_LIMIT = {
    **dict.fromkeys(("time", "working"), "timeout"),
    **dict.fromkeys(("message", "turn", "token"), "turn_limit"),
    "context": "context_limit",
    "cost": "cell_budget",
}
_Loader = Callable[[], object]


class _Dataset(Record):
    sample_ids: list[Words] | None = None


class _InspectConfig(Record):
    epochs: Annotated[int, Field(le=MAX_CELLS)] | None = None


class _Eval(Record):
    task: Words
    model: Words
    task_id: str | None = None
    created: Moment = EARLIEST
    task_args: object = None
    model_generate_config: dict[str, object] = Field(default={})
    dataset: _Dataset = _Dataset.model_construct()
    config: _InspectConfig = _InspectConfig.model_construct()


class _InspectStep(Record):
    solver: Words
    params: object = None


class _Plan(Record):
    steps: tuple[_InspectStep, ...] = ()
    config: dict[str, object] = Field(default={})


class _Headline(Record):
    scorer: Words | None = None
    score: Words | None = None


class _InspectResults(Record):
    headline: _Headline | None = None


class _Header(Record):
    eval: _Eval
    plan: _Plan = _Plan.model_construct()
    results: _InspectResults | None = None


class _InspectUsage(Record):
    input_tokens: Amount = 0
    output_tokens: Amount = 0
    input_tokens_cache_read: Amount | None = None
    input_tokens_cache_write: Amount | None = None
    total_cost: Amount | None = None


class _Score(Record):
    value: object = None
    explanation: Words | None = None


class _Problem(Record):
    type: str = ""
    message: Words = ""


class _InspectCall(Record):
    id: str = ""
    function: Words
    arguments: object = None


class _Message(Record):
    role: Words
    content: object = None
    tool_calls: list[_InspectCall] | None = None
    tool_call_id: object = None
    error: _Problem | None = None


class _Output(Record):
    usage: _InspectUsage | None = None


class _Event(Record):
    event: str = ""
    type: object = None
    role: object = None
    cache: object = None
    working_start: float | None = None
    output: Annotated[
        _Output | None, BeforeValidator(lambda value: value if isinstance(value, dict) else None)
    ] = None


class _Sample(Record):
    id: Words
    epoch: int
    messages: tuple[_Message, ...] = ()
    scores: dict[Words, _Score] | None = None
    model_usage: dict[str, _InspectUsage] = Field(default={})
    role_usage: dict[str, _InspectUsage] = Field(default={})
    working_time: Amount | None = None
    total_time: Amount | None = None
    error: _Problem | None = None
    limit: _Problem | None = None
    invalidation: object = None
    attachments: dict[str, str] = Field(default={})
    events: tuple[_Event, ...] = ()

    @property
    def scoring(self) -> Sequence[_Event]:
        """The events from where the scorers began."""
        return list(dropwhile(lambda each: (each.event, each.type) != ("span_begin", "scorers"), self.events))


def recognizes(document: Mapping[str, object]) -> bool:
    return isinstance(document.get("eval"), dict) and "version" in document


def read_document(document: Mapping[str, object], path: Path) -> Log:
    samples = document.get("samples")
    return _read(document, _held(samples), path)


def _held(samples: object) -> list[_Loader]:
    return (
        [partial(samples.__getitem__, at) for at in range(len(samples))] if isinstance(samples, list) else []
    )


def read_archive(path: Path) -> Log:
    if sys.version_info >= (3, 14):
        import zipfile
    else:  # Its members are compressed with Zstandard.
        from backports.zstd import zipfile

    def member(name: str) -> object:
        if archive.getinfo(name).file_size > MAX_BYTES:
            raise UserError(f"{name} in it is over the limit of {MAX_BYTES >> 20} MB.", path)
        try:
            text = archive.read(name).decode()
        except Exception as error:  # Each method of compression has errors of its own.
            raise UserError(f"{name} in it is damaged ({error}). Get the file again.", path) from None
        return parse_json(text, path / name)

    try:
        archive = zipfile.ZipFile(path)  # It stays open, for the transcripts.
    except zipfile.BadZipFile:
        raise UserError("this is no whole Inspect log. Get the file again.", path) from None
    names = dict.fromkeys(archive.namelist())
    # A run that is going, or was killed, has no header yet.
    header = next((member(name) for name in ("header.json", "_journal/start.json") if name in names), None)
    if not isinstance(header, dict):
        raise UserError("this archive has no header.json, so it is no Inspect log. Check the path.", path)
    samples = [name for name in names if name.startswith("samples/") and name.endswith(".json")]
    return _read(header, [partial(member, name) for name in samples], path)


def _read(document: Mapping[str, object], loaders: list[_Loader], path: Path) -> Log:
    require_version(document.get("version"), _VERSION, "Inspect's log format", path)
    header = parse(_Header, document, path)
    if not loaders:
        raise UserError("this Inspect log has no samples. Run the eval without --no-log-samples.", path)
    run, plan = header.eval, header.plan
    generation = {**run.model_generate_config, **plan.config}
    for name in ("max_connections", "max_retries", "timeout"):  # They change no reply.
        generation.pop(name, None)
    settings = as_json([run.task_args, generation, [step.params for step in plan.steps]])
    arm = ArmTraits(run.model, "+".join(step.solver.rpartition("/")[2] for step in plan.steps), settings)
    headline = header.results and header.results.headline
    scorer = headline and headline.scorer and _score_name(headline.scorer, headline.score)
    found: dict[tuple[int, str], LoggedCell] = {}
    for load in loaders:
        sample = parse(_Sample, load(), path)
        scorer = scorer or next(iter(_scores(sample)), None)
        outcome, cost, by_number = _outcome(sample, scorer)
        transcript = partial(_transcript, load, path)
        found[sample.epoch, sample.id] = LoggedCell(
            run.task, sample.id, arm, outcome, cost, transcript, by_number
        )
    ids, epochs = run.dataset.sample_ids or [], run.config.epochs or 1
    if len(ids) * epochs > MAX_CELLS:
        raise UserError(f"this log plans over {MAX_CELLS:,} samples, the most of a report.", path)
    missing = {
        (epoch, task): LoggedCell(run.task, task, arm, Outcome.of("stopped"))
        for epoch in range(1, epochs + 1)
        for task in ids
    }
    samples = [sample for _, sample in sorted((missing | found).items(), key=lambda pair: pair[0][0])]
    note = f"Read from Inspect's logs, by the scorer '{scorer}'." if scorer else "Read from Inspect's logs."
    return Log(path, samples, [note], run.task_id, run.created)


def _score_name(scorer: str, key: str | None) -> str:
    return scorer if key in (None, scorer) else f"{scorer}_{key}"


def _scores(sample: _Sample) -> dict[str, _Score]:
    """A scorer that gives several values gives several scores."""
    return {
        _score_name(scorer, key): _Score(value=value, explanation=score.explanation)
        for scorer, score in (sample.scores or {}).items()
        for key, value in (score.value.items() if isinstance(score.value, dict) else [(None, score.value)])
    }


def _number(value: object) -> float | None:
    if isinstance(value, str):
        value = _GRADES.get(value, _WORDS.get(value.lower(), value))
    if isinstance(value, str | int | float):
        with suppress(ValueError, OverflowError):
            return number if math.isfinite(number := float(value)) and abs(number) < 1e15 else None
    return None


def _outcome(sample: _Sample, scorer: str | None) -> tuple[Outcome, float | None, bool]:
    scores = _scores(sample)
    numbers = {name: number for name, each in scores.items() if (number := _number(each.value)) is not None}
    grade, score = scores.get(scorer or ""), numbers.pop(scorer or "", None)
    metrics, cost = _usage(sample)
    metrics |= {f"score_{name}": number for name, number in numbers.items()}
    metrics["tool_calls"] = sum(len(message.tool_calls or ()) for message in sample.messages)
    seconds = sample.total_time if sample.working_time is None else sample.working_time
    if seconds and (scoring := sample.scoring) and 0 < (scoring[0].working_start or 0) < seconds:
        seconds = scoring[0].working_start
    limit = sample.limit.type if sample.limit else ""
    if sample.error or sample.invalidation or limit == "operator":
        detail = sample.error.message if sample.error else "An operator stopped or invalidated it."
        reason = "exception" if sample.error else "cancelled"
        return (
            Outcome(Status.ERROR, reason, clip(detail, LONGEST_DETAIL), None, seconds, (), metrics),
            cost,
            False,
        )
    if grade is None or score is None:
        detail = (
            f"Its score is no grade or number: {clip(as_json(grade.value), 200)}"
            if grade
            else "It has no score."
        )
        return Outcome(Status.ERROR, "check_error", detail, None, seconds, (), metrics), cost, False
    failure = None if score >= 1 else _REASON_OF_LIMIT.get(limit, "check_failed")
    check = CheckResult(
        str(scorer), not failure, None, failure, clip(grade.explanation or "", LONGEST_DETAIL)
    )
    outcome = Outcome(
        Status.FAILED if failure else Status.PASSED, failure, "", score, seconds, (check,), metrics
    )
    return outcome, cost, grade.value not in _GRADES


def _usage(sample: _Sample) -> tuple[dict[str, float], float | None]:
    """Returns the arm's tokens and cost, without those of its graders."""
    used = [(1, each) for each in sample.model_usage.values()]
    if not used:
        return {}, None
    used += [(-1, each) for role, each in sample.role_usage.items() if role == "grader"]
    if any(each.event == "model" for each in sample.scoring):  # A grader need not have that role.
        used = [
            (1, each.output.usage)
            for each in sample.events[: -len(sample.scoring)]
            if each.event == "model"
            and each.output
            and each.output.usage
            and each.role != "grader"
            and each.cache != "read"
        ]

    def total(name: str) -> float:
        return max(0.0, sum(sign * (getattr(each, name) or 0.0) for sign, each in used))

    counts = ("input_tokens", "output_tokens", "input_tokens_cache_read", "input_tokens_cache_write")
    priced = all(each.total_cost is not None for _, each in used)
    return token_metrics(*map(total, counts)), total("total_cost") if priced else None


def _transcript(load: _Loader, path: Path) -> Iterator[TranscriptEntry]:
    sample, builder = parse(_Sample, load(), path), TranscriptBuilder()
    for message in sample.messages:
        content = message.content
        if isinstance(content, str) and content.startswith("attachment://"):
            content = sample.attachments.get(content.removeprefix("attachment://"), content)
        if message.role == "tool":
            said = message.error.message if message.error else content
            builder.result(str(message.tool_call_id), said, failed=message.error is not None)
            continue
        builder.say("model" if message.role == "assistant" else message.role, content)
        for call in message.tool_calls or ():
            builder.call(call.id, call.function, call.arguments)
    return iter(builder.entries)
