"""What a reader should know before trusting a suite's figures."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pytest_agentbench.analysis import figures
from pytest_agentbench.analysis.arms import ArmFindings
from pytest_agentbench.analysis.baseline import Baseline
from pytest_agentbench.analysis.columns import Table
from pytest_agentbench.analysis.usage import cell_figures, has_unseen_cost, may_have_spent
from pytest_agentbench.store.records import (
    DECLINED,
    NANO,
    NEVER_OFFERED,
    NOT_STORED,
    SKIPPED,
    ControlHistory,
    Status,
    SuiteInfo,
)
from pytest_agentbench.store.results import CellResult
from pytest_agentbench.text import clip, count, listed

_MOST_REASONS = 5
_CLAIM_TOLERANCE = 0.25
_SNAPSHOT = re.compile(r"[-@_](\d{4}-?\d\d-?\d\d|\d\d-\d\d(\d\d)?|\d{3,4}|latest|(?<=@)main)$")


def suite_warnings(
    suite: SuiteInfo,
    table: Table,
    cells: Mapping[str, Sequence[CellResult]],
    arms: Mapping[str, ArmFindings],
    baseline: Baseline | None,
) -> Iterator[str]:
    scored = {name: arm.passed + arm.failed for name, arm in arms.items()}
    yield from suite.schedule.warnings if suite.schedule else ()
    if suite.schedule and suite.schedule.confirm and len(suite.arms) == 1:
        yield "--confirm found nothing, since it takes a control and another arm. Name both in --arms."
    if len(set(scored.values())) > 1 and not table.uneven:
        counts = listed([f"{name} {number:,}" for name, number in scored.items()], 8)
        yield f"The arms have unequal scored cells ({counts}). Comparisons use whole pairs only."
    if in_place := [task.id for task in table.tasks if task.checked_in_place]:
        names = listed(in_place)
        yield f"Checked in the agent's own container, which is weaker than a fresh jail: {names}."
    if baseline and baseline.changed:
        yield f"Changed since the baseline, and left out against it: {listed(baseline.changed, 10)}."
    if baseline and (lone := (*baseline.added, *baseline.removed)):
        yield f"In only one of the two runs, and left out against the baseline: {listed(lone)}."
    yield from baseline.warnings if baseline else ()
    yield from _skipped(cells)
    for name, arm in arms.items():
        if arm.same_as:
            continue
        yield from _run_again(name, cells[name])
        yield from _never_worked(name, cells[name])
        yield from _never_offered(name, cells[name])
        yield from _not_stored(name, cells[name])
        yield from _limits_and_waits(name, cells[name])
        yield from _other_models(name, cells[name])
        yield from _false_claims(name, cells[name])
        if arm.spending.unknown and (arm.by_model or arm.spending.known_usd):
            parts = count(arm.spending.unknown, "request" if arm.by_model else "cell")
            rest = f"; the rest came to {figures.dollars(known)}" if (known := arm.spending.known_usd) else ""
            yield f"The cost of {name} is unknown for {parts}{rest}."
    is_mixed = any(may_have_spent(cell) for own in cells.values() for cell in own)
    for name, model in suite.models.items():
        if model.synthetic and is_mixed:
            yield f"Model {name} is scripted, so its replies and its cost are made up."
        yield from (f"Model {name}: {note}" for note in model.notes)


def always_failed(table: Table, baseline: Baseline | None, history: ControlHistory) -> tuple[str, ...]:
    """Tasks that every arm tried and none ever passed: too hard, or broken."""
    never_passed = np.ones(len(table.tasks), dtype=bool)
    for arm in table.arms.values():
        passes = arm.values("pass_rate")
        failed, passed = (
            np.bincount(arm.tasks[passes == value], minlength=len(never_passed)) for value in (0, 1)
        )
        never_passed &= (failed > 0) & (passed == 0)
    for arm in baseline.table.arms.values() if baseline else ():
        never_passed[arm.tasks[arm.values("pass_rate") == 1]] = False
    passed_earlier = {task for task, (passes, _) in history.totals.items() if passes}
    tasks = (table.tasks[index].id for index in np.flatnonzero(never_passed).tolist())
    return tuple(task for task in tasks if task not in passed_earlier)


def _skipped(cells: Mapping[str, Sequence[CellResult]]) -> Iterator[str]:
    outcomes = (cell.outcome for arm in cells.values() for cell in arm)
    reasons = Counter(
        each.detail for each in outcomes if each.status is Status.NOT_RUN and each.detail.startswith(SKIPPED)
    )
    for reason, number in reasons.most_common(_MOST_REASONS):
        yield f"{count(number, 'cell')} {clip(reason, 300).rstrip('.')}."


def _run_again(arm: str, cells: Sequence[CellResult]) -> Iterator[str]:
    if again := len(
        {
            cell.key
            for cell in cells
            if cell.attempt
            for each in cell.requests
            if each.attempt != cell.attempt and not each.trace.lost
        }
    ):
        yield f"The cost and tokens of {arm} include the lost attempts of {count(again, 'cell')} that ran again."


def _never_worked(arm: str, cells: Sequence[CellResult]) -> Iterator[str]:
    """Under gates pytest prints no failed cell, so an agent that cannot even start would go unseen."""
    ended = [cell.outcome for cell in cells if cell.outcome.status.final]
    if ended and all(outcome.reason == "agent_error" for outcome in ended):
        yield f"{arm} crashed in every cell. `agentbench show` has what it printed."


def _never_offered(arm: str, cells: Sequence[CellResult]) -> Iterator[str]:
    if names := sorted({cell.outcome.labels.get(NEVER_OFFERED, "") for cell in cells} - {""}):
        yield (
            f"never_calls names tools that {arm} was not offered, and so could not fail on them: {listed(names)}."
            " Check their spelling and letter case."
        )


def _not_stored(arm: str, cells: Sequence[CellResult]) -> Iterator[str]:
    if names := [name for cell in cells if (name := cell.outcome.labels.get(NOT_STORED))]:
        yield (
            f"{arm} left files that cannot be searched for secrets, so they were not stored:"
            f" {listed(sorted(set(names)), 3)}. {count(len(names), 'cell')} cannot be regraded."
        )


def _limits_and_waits(arm: str, cells: Sequence[CellResult]) -> Iterator[str]:
    """What shaped the arm's figures, and was not its agent's doing."""
    recorded = [cell for cell in cells if cell.outcome.metrics]
    if cut := [cell for cell in recorded if cell.outcome.metrics.get("cut_replies")]:
        failed = sum(cell.outcome.status is Status.FAILED for cell in cut)
        yield (
            f"{arm} had replies cut at an output limit in {count(len(cut), 'cell')}, of which {failed:,} failed."
            " Reasoning counts toward that limit. Raise the model's max_output, or the agent's own limit."
        )
    traces = [request for cell in cells for request in cell.requests]
    waited, lost = (
        sum(cell.outcome.metrics.get("waited_seconds", 0) for cell in recorded),
        [each for each in traces if each.trace.lost and each.trace.error],
    )
    if waited >= 1 or any(each.spent for each in lost):
        trouble = f", and its provider failed {count(len(lost), 'attempt')}" if lost else ""
        yield (
            f"{arm} waited {figures.figure('seconds', waited)} in the gateway{trouble}."
            " That is not in its time, cost or tokens."
        )
    if cut_by_us := sum(each.trace.lost and each.trace.cut_off for each in traces):
        yield (
            f"{arm} was asked again after {count(cut_by_us, 'cut')} at an output limit of ours. That is not in its"
            " time, cost or tokens. A model's max_output takes the place of our limit."
        )
    if unsure := sum(
        cell.outcome.seconds is None and "waited_seconds" in cell.outcome.metrics for cell in cells
    ):
        yield (
            f"The time of {arm} is unknown in {count(unsure, 'cell')}, where it waited in the gateway and may have"
            " done other things meanwhile."
        )
    if declined := sum(DECLINED in cell.outcome.labels for cell in cells):
        yield f"The provider's policy blocked {arm} in {count(declined, 'cell')}, which count as empty answers."
    if rates := sorted({each.trace.rate for each in traces if each.trace.rate}):
        yield f"{arm} was served at another rate than the standard: {listed(rates)}."
    if unknown := sum(map(has_unseen_cost, cells)):
        yield (
            f"{arm} could reach a model past the gateway in {count(unknown, 'cell')}, so its cost is unknown, and is"
            " not in the spending. Give it a model and no provider's key in 'env', and an http service its 'start'."
            ' A Python arm that does not ask its model can call cell.record("cost", USD).'
        )


def _other_models(arm: str, cells: Sequence[CellResult]) -> Iterator[str]:
    seen = {(each.trace.asked, each.trace.served or "") for cell in cells for each in cell.requests}
    for asked, served in sorted(seen):
        if asked and served and not _is_snapshot(served, asked):
            yield f"{arm} asked for the model {asked}, and was served {served}."


def _is_snapshot(served: str, asked: str) -> bool:
    served, asked = (name.rpartition("/")[2].partition(":")[0].lower() for name in (served, asked))
    return asked.removesuffix("-latest") in (served, _SNAPSHOT.sub("", served))


def _false_claims(arm: str, cells: Sequence[CellResult]) -> Iterator[str]:
    totals = {"tokens": [0.0, 0.0, 0], "cost": [0.0, 0.0, 0]}
    for cell in cells:
        if (claim := cell.outcome.claim) is None:
            continue
        last = [request for request in cell.requests if request.attempt == cell.attempt]
        metered = cell_figures(CellResult(cell.key, cell.order, cell.outcome, cell.attempt, last))
        for metric, claimed in (("tokens", claim.tokens), ("cost", claim.cost and claim.cost / NANO)):
            counted = metered.get(metric)
            if claimed is not None and counted and abs(claimed - counted) > _CLAIM_TOLERANCE * counted:
                totals[metric] = [
                    sum(pair) for pair in zip(totals[metric], (claimed, counted, 1), strict=True)
                ]
    for metric, (claimed, counted, affected) in totals.items():
        if affected:
            yield (
                f"{arm}'s own account of its {metric} is over 25% off in {count(int(affected), 'cell')}:"
                f" it says {figures.figure(metric, claimed)},"
                f" and the gateway counted {figures.figure(metric, counted)}."
            )
