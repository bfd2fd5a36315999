"""Harbor's job folders. The job's own result.json has only totals, so each trial's is read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from statistics import fmean

from pydantic import Field

from pytest_agentbench.errors import UserError
from pytest_agentbench.importers.logs.samples import (
    EARLIEST,
    LONGEST_DETAIL,
    Amount,
    ArmTraits,
    Log,
    LoggedCell,
    Moment,
    Record,
    Score,
    TranscriptBuilder,
    Words,
    as_json,
    read_json,
    require_version,
    token_metrics,
)
from pytest_agentbench.llm.transcript import TranscriptEntry
from pytest_agentbench.store.evidence import is_plain_file
from pytest_agentbench.store.records import Outcome, Status, status_of
from pytest_agentbench.suite.parsing import parse
from pytest_agentbench.text import clip, count

RESULT = "result.json"
_VERSION = 1
_REASONS = {
    "AgentTimeoutError": "timeout",
    **dict.fromkeys(("ContextWindowExceededError", "ContextLengthExceededError"), "context_limit"),
    **dict.fromkeys(
        (
            *("NonZeroAgentExitCodeError", "OutputTokenExceededError", "OutputLengthExceededError"),
            *("AgentSafetyRefusalError", "ContentPolicyViolationError"),
        ),
        "agent_error",
    ),
}
"""The exceptions that Harbor's own policy lays on the agent. Any other is an error."""


class _Span(Record):
    started_at: Moment | None = None
    finished_at: Moment | None = None


class _Model(Record):
    name: Words
    provider: Words | None = None


class _HarborAgent(Record):
    name: Words
    version: Words = ""
    model_info: _Model | None = None


class _AgentConfig(Record):
    name: str | None = None
    model_name: str | None = None
    kwargs: object = None

    @property
    def key(self) -> str:
        return as_json([self.name, self.model_name, self.kwargs or None])


class _JobConfig(Record):
    agents: tuple[_AgentConfig, ...] = ()


class _HarborConfig(Record):
    agent: _AgentConfig = _AgentConfig.model_construct()


class _HarborUsage(Record):
    n_input_tokens: Amount | None = None
    """With the cached ones."""
    n_cache_tokens: Amount | None = None
    n_output_tokens: Amount | None = None
    cost_usd: Amount | None = None


class _Verdict(Record):
    rewards: dict[Words, Score] | None = None


class _Exception(Record):
    exception_type: Words
    exception_message: Words = ""


class _Phase(Record):
    step_name: str = ""
    agent_result: _HarborUsage | None = None
    verifier_result: _Verdict | None = None
    exception_info: _Exception | None = None
    agent_execution: _Span | None = None


class _Trial(_Phase):
    task_name: Words
    agent_info: _HarborAgent
    source: Words | None = None
    started_at: Moment | None = None
    config: _HarborConfig = _HarborConfig.model_construct()
    step_results: list[_Phase] | None = None


class _HarborJob(Record):
    id: str | None = None
    n_total_trials: int = 0


class _HarborCall(Record):
    tool_call_id: str
    function_name: Words
    arguments: object = None


class _Result(Record):
    source_call_id: str | None = None
    content: object = None


class _Observation(Record):
    results: tuple[_Result, ...] = ()


class _HarborStep(Record):
    source: Words
    message: object = None
    tool_calls: list[_HarborCall] | None = None
    observation: _Observation | None = None


class _Trajectory(Record):
    schema_version: Words = "ATIF-v1.0"
    steps: object = Field(default=())


def recognizes(document: Mapping[str, object]) -> bool:
    return "n_total_trials" in document or {"trial_name", "agent_info"} <= document.keys()


def read_document(document: Mapping[str, object], path: Path) -> Log:
    """`path` is the result.json of a job, or of one trial."""
    _require_version(document, path)
    is_job = "n_total_trials" in document
    job = parse(_HarborJob, document, path)
    trials = []
    for file in sorted(path.parent.glob(f"*/{RESULT}")) if is_job else [path]:
        _require_version(found := read_json(file), file)
        trials.append((parse(_Trial, found, file), file.parent))
    if not trials:
        raise UserError("this Harbor job's trials are not beside it. Give the whole job folder.", path)
    notes = ["Read from Harbor's results."]
    if (lacking := job.n_total_trials - len(trials)) > 0:
        notes.append(f"The job {path.resolve().parent.name} lacks the results of {count(lacking, 'trial')}.")
    # Trials start side by side, so the first to start would be a control by chance.
    rank = _agent_ranks(path.with_name("config.json")) if is_job else {}
    trials.sort(
        key=lambda pair: (rank.get(pair[0].config.agent.key, len(rank)), pair[0].started_at or EARLIEST)
    )
    return Log(path, [_sample(*pair) for pair in trials], notes, job.id)


def _agent_ranks(file: Path) -> dict[str, int]:
    agents = parse(_JobConfig, read_json(file), file).agents if file.is_file() else ()
    return {key: rank for rank, key in enumerate(dict.fromkeys(agent.key for agent in agents))}


def _require_version(document: object, path: Path) -> None:
    if isinstance(document, dict):  # The first version was written with no number.
        require_version(document.get("schema_version", _VERSION), _VERSION, "Harbor's results", path)


def _sample(trial: _Trial, folder: Path) -> LoggedCell:
    agent, model = trial.agent_info, trial.agent_info.model_info
    name = "/".join(filter(None, (model.provider, model.name))) if model else ""
    arm = ArmTraits(name, agent.name, as_json([agent.version, trial.config.agent.kwargs]))
    phases = [trial, *(trial.step_results or ())]
    used = [trial.agent_result] if trial.agent_result else [each.agent_result for each in phases[1:]]

    def total(field: str) -> float | None:
        parts = [getattr(each, field) for each in used if each]
        return None if not parts or None in parts else float(sum(parts))

    metrics: dict[str, float] = {}
    if (whole := total("n_input_tokens")) is not None and (output := total("n_output_tokens")) is not None:
        cached = min(total("n_cache_tokens") or 0, whole)
        metrics = token_metrics(whole - cached, output, cached)
    rewards = (trial.verifier_result and trial.verifier_result.rewards) or {}
    metrics |= {f"reward_{key}": value for key, value in rewards.items() if key != "reward"}
    reward = rewards.get("reward", fmean(rewards.values())) if rewards else None
    status, reason, detail = _ending([each.exception_info for each in phases if each.exception_info], reward)
    spans = [
        max(0, span.finished_at.timestamp() - span.started_at.timestamp())
        for each in phases
        if (span := each.agent_execution) and span.started_at and span.finished_at
    ]
    score = (reward or 0.0) if status.final else None
    outcome = Outcome(status, reason, detail, score, sum(spans) if spans else None, metrics=metrics)
    places = [folder, *(folder / "steps" / Path(each.step_name).name for each in phases[1:])]
    files = [file for place in places if is_plain_file(file := place / "agent/trajectory.json")]
    transcript = partial(_transcript, files) if files else None
    return LoggedCell(trial.source or "harbor", trial.task_name, arm, outcome, total("cost_usd"), transcript)


def _ending(raised: list[_Exception], reward: float | None) -> tuple[Status, str | None, str]:
    detail = clip(
        "\n".join(f"{each.exception_type}: {each.exception_message}" for each in raised), LONGEST_DETAIL
    )
    if other := next((each for each in raised if each.exception_type not in _REASONS), None):
        return Status.ERROR, other.exception_type[:80], detail
    if reward is not None and reward >= 1:
        return Status.PASSED, None, detail
    reason = (
        _REASONS[raised[0].exception_type] if raised else "check_error" if reward is None else "check_failed"
    )
    return status_of(reason), reason, detail or "It has no reward." * (reward is None)


def _transcript(files: list[Path]) -> Iterator[TranscriptEntry]:
    """From the Agent Trajectory Interchange Format. One that cannot be read costs no verdict."""
    builder = TranscriptBuilder()
    for file in files:
        try:
            trajectory = parse(_Trajectory, read_json(file), file)
            if not trajectory.schema_version.startswith("ATIF-v1."):
                raise UserError(f"its format is {trajectory.schema_version}, and ATIF-v1 is read.", file)
            steps = trajectory.steps if isinstance(trajectory.steps, list) else []
            for step in (parse(_HarborStep, each, file) for each in steps):
                builder.say("model" if step.source == "agent" else step.source, step.message)
                for call in step.tool_calls or ():
                    builder.call(call.tool_call_id, call.function_name, call.arguments)
                for result in step.observation.results if step.observation else ():
                    builder.result(result.source_call_id, result.content)
        except UserError as error:
            builder.say("unreadable", str(error))
    return iter(builder.entries)
