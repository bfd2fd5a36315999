"""Reads other harnesses' logs as `Results`, so that they take the same path as a run."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pytest_agentbench.errors import UserError
from pytest_agentbench.importers.logs import harbor, inspect_ai, promptfoo
from pytest_agentbench.importers.logs.samples import ArmTraits, Log, LoggedCell, read_json
from pytest_agentbench.store.records import NANO, ArmInfo, CellKey, RunInfo, Status, SuiteInfo, TaskInfo
from pytest_agentbench.store.results import CellResult, Results
from pytest_agentbench.text import encodable

_JSON_READERS = (inspect_ai, harbor, promptfoo)


def logs_at(path: Path) -> list[Log]:
    """That of a file or a job's folder, or all that lie in a folder. None if it is something else."""
    if not path.is_dir():
        return [log] if (log := _read_file(path, strict=path.name == harbor.RESULT)) else []
    if (path / harbor.RESULT).is_file() and (logs := logs_at(path / harbor.RESULT)):
        return logs
    files = [each / harbor.RESULT if each.is_dir() else each for each in sorted(path.iterdir())]
    return [log for file in files if file.is_file() and (log := _read_file(file, strict=True))]


def _read_file(path: Path, *, strict: bool) -> Log | None:
    """Unless `strict`, JSON that cannot be read is left to the reader of tables, which also takes JSON Lines."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix == ".eval":
        return inspect_ai.read_archive(path)
    try:
        document = read_json(path) if suffix == ".json" else None
    except UserError:
        if strict:
            raise
        return None
    if not isinstance(document, dict):
        return None
    return next(
        (each.read_document(document, path) for each in _JSON_READERS if each.recognizes(document)), None
    )


def results_of_logs(logs: Sequence[Log], name: str) -> Results:
    latest: dict[object, Log] = {}
    for log in logs:
        key = log.run or log.path.resolve()
        if key not in latest or log.written >= latest[key].written:
            latest[key] = log
    by_suite: dict[str, list[tuple[Log, LoggedCell]]] = defaultdict(list)
    for log in latest.values():
        for sample in log.samples:
            by_suite[sample.suite].append((log, sample))
    if not by_suite:
        raise UserError("there are no results in it. Give a log of a run that has some.", logs[0].path)
    suites: dict[str, SuiteInfo] = {}
    cells: list[CellResult] = []
    for suite, found in by_suite.items():
        samples = _with_scale(_without_copies([sample for _, sample in found]))
        arms = _arm_names(list(dict.fromkeys(sample.arm for sample in samples)))
        trials: Counter[tuple[str, ArmTraits]] = Counter()
        for sample in samples:
            trials[sample.task, sample.arm] += 1
            cell = CellKey(suite, sample.task, arms[sample.arm], trials[sample.task, sample.arm])
            cost = None if sample.cost is None else round(sample.cost * NANO)
            cells.append(
                CellResult(
                    cell,
                    len(cells) + 1,
                    sample.outcome,
                    stated_cost=cost,
                    stated_transcript=sample.transcript,
                )
            )
        tasks = {sample.task: TaskInfo(sample.task) for sample in samples}
        suites[suite] = SuiteInfo(suite, tuple(map(ArmInfo, arms.values())), tasks, note=_note(found, arms))
    return Results(RunInfo(id=encodable(name)), suites, cells)


def _note(found: Sequence[tuple[Log, LoggedCell]], arms: dict[ArmTraits, str]) -> str:
    notes = dict.fromkeys(note for log in {id(log): log for log, _ in found}.values() for note in log.notes)
    logs_of = Counter(arm for arm, _ in {(sample.arm, log.path) for log, sample in found})
    pooled = [
        f"{name} pools the trials of {logs_of[arm]} logs." for arm, name in arms.items() if logs_of[arm] > 1
    ]
    return " ".join([*notes, *pooled])


def _without_copies(samples: Sequence[LoggedCell]) -> list[LoggedCell]:
    seen, kept = {(each.task, each.arm, each.reply) for each in samples if not each.cached}, []
    for each in samples:
        if not each.cached or (each.task, each.arm, each.reply) not in seen:
            seen.add((each.task, each.arm, each.reply))
            kept.append(each)
    return kept


def _with_scale(samples: list[LoggedCell]) -> list[LoggedCell]:
    """Scores that only repeat pass and fail are dropped. Numbers on another scale say neither."""
    if all(each.outcome.score in (None, each.outcome.status is Status.PASSED) for each in samples):
        return [replace(each, outcome=replace(each.outcome, score=None)) for each in samples]
    if all(each.outcome.score in (0, 1) for each in samples if each.by_number):
        return samples
    return [
        replace(each, outcome=replace(each.outcome, status=Status.MEASURED, reason=None, checks=()))
        if each.by_number
        else each
        for each in samples
    ]


def _arm_names(arms: Sequence[ArmTraits]) -> dict[ArmTraits, str]:
    """The model, with the agent if there are several, and a number where only settings differ."""
    several_agents = len({arm.agent for arm in arms}) > 1
    several_models = len({arm.model for arm in arms}) > 1
    names = {}
    for arm in arms:
        parts = [arm.agent] * several_agents + [arm.model] * (several_models or not several_agents)
        names[arm] = "@".join(filter(None, parts)) or arm.agent or "arm"
    uses, seen = Counter(names.values()), Counter[str]()
    for arm, name in names.items():
        if uses[name] > 1:
            seen[name] += 1
            names[arm] = f"{name}-v{seen[name]}"
    return names
