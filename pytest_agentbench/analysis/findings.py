"""From a run's results to all that its reports say. `report.json` is these classes, field for field."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from pytest_agentbench.analysis.arms import ArmFindings, Estimate, describe_arm, estimate
from pytest_agentbench.analysis.baseline import Baseline, baseline_pairs
from pytest_agentbench.analysis.behaviour import Behaviour, flags_of
from pytest_agentbench.analysis.columns import Table
from pytest_agentbench.analysis.comparisons import Comparison, Match, compare_all, matches_of
from pytest_agentbench.analysis.confirmation import Confirmation, confirmations
from pytest_agentbench.analysis.differences import Difference, parts_that_differ
from pytest_agentbench.analysis.explanation import Explanation
from pytest_agentbench.analysis.gates.calculation import GateAnswer
from pytest_agentbench.analysis.gates.control import ControlCheck
from pytest_agentbench.analysis.gates.suite_gates import SuiteGates
from pytest_agentbench.analysis.lost_tasks import LostTask
from pytest_agentbench.analysis.metrics import CHECK, METRICS, TYPICAL
from pytest_agentbench.analysis.ranking import Ranking, rank
from pytest_agentbench.analysis.reuse import describe_reuse
from pytest_agentbench.analysis.spending import spending_of
from pytest_agentbench.analysis.usage import has_unseen_cost, may_have_spent
from pytest_agentbench.analysis.warnings import always_failed, suite_warnings
from pytest_agentbench.errors import INCONCLUSIVE
from pytest_agentbench.stats.confidence import Confidence
from pytest_agentbench.store.records import (
    COUNTED_ROLES,
    FORMAT,
    NANO,
    ArmInfo,
    ModelInfo,
    Purpose,
    Revision,
    Role,
    RunInfo,
    Schedule,
    Status,
    SuiteInfo,
)
from pytest_agentbench.store.results import Results
from pytest_agentbench.text import listed

FAILED = 1
_MAIN = [name for name, metric in METRICS.items() if metric.main]
_MOST_TAGS = 200
_MOST_CHECKS = 30


@dataclass(frozen=True)
class TagFindings:
    """The suite's headline figure over one tag. Tags are many, and are not corrected for one another."""

    tasks: int
    arms: Mapping[str, Estimate | None]
    comparisons: Sequence[Comparison]


@dataclass(frozen=True)
class BaselineFindings:
    run: str
    tasks: int
    changed: tuple[str, ...]
    added: tuple[str, ...]
    removed: tuple[str, ...]
    comparisons: Sequence[Comparison]
    started: str = ""
    git_commit: str | None = None


@dataclass(frozen=True)
class SuiteFindings:
    arms: Mapping[str, ArmFindings]
    comparisons: Sequence[Comparison]
    gates: Sequence[GateAnswer]
    unanswered_gates: tuple[str, ...]
    """Those of a shard, which leaves them to the merged run, or of a suite that was skipped."""
    changes: Sequence[Comparison]
    """Of figures that are neither good nor bad in themselves, such as the arms' own metrics."""
    baseline: BaselineFindings | None
    tags: Mapping[str, TagFindings]
    headline: str
    """`pass_rate` or `score`."""
    tasks: int
    groups: int | None
    trials: int
    complete: bool
    settled_after: int | None
    skipped: str | None
    optional: bool
    synthetic: bool
    unjailed: bool
    note: str | None
    warnings: tuple[str, ...]
    always_failed: tuple[str, ...]
    agents: Sequence[ArmInfo]
    models: Mapping[str, ModelInfo]
    jail: str | None
    differences: Sequence[Difference] = ()
    """What sets each compared arm apart from its control."""
    ranking: Ranking | None = None
    """With three arms or more."""
    schedule: Schedule | None = None
    behaviour: Sequence[Behaviour] = ()
    lost_tasks: Sequence[LostTask] = ()
    check_comparisons: Sequence[Comparison] = ()
    """Of each check's own pass rate, where the suite has several checks."""
    task_count: int = 0
    """How many tasks a whole run of it has."""

    @property
    def gated(self) -> bool:
        return bool(self.gates or self.unanswered_gates)

    @property
    def exit_code(self) -> int:
        if self.gated:
            outcomes = {gate.outcome for gate in self.gates}
            doubtful = "undecided" in outcomes or self.skipped is not None
            return FAILED if "failed" in outcomes else INCONCLUSIVE if doubtful else 0
        if any(arm.failed for arm in self.arms.values()):
            return FAILED
        return INCONCLUSIVE if not self.complete or any(arm.error for arm in self.arms.values()) else 0


@dataclass(frozen=True)
class Spend:
    budget_usd: float | None
    settled_usd: float
    held_usd: float
    unknown: int
    """Requests, and cells that we could not meter, whose cost is in neither sum, or is only held."""
    by_purpose: Mapping[str, float]
    """What is settled for the `agent`, the `judge` and the simulated `user`."""


@dataclass(frozen=True)
class Findings:
    format: int
    complete: bool
    stop_reason: str | None
    synthetic: bool
    spend: Spend
    suites: Mapping[str, SuiteFindings]
    run: RunInfo
    revision: Revision | None = None
    """Of the journal that these are from."""

    @property
    def exit_code(self) -> int:
        ran = [suite for suite in self.suites.values() if suite.skipped is None]
        excused = self.run.shard or any(suite.arms for suite in ran)
        lacking = [
            suite
            for suite in self.suites.values()
            if suite.skipped is not None and not (suite.optional and excused)
        ]
        codes = {suite.exit_code for suite in (*ran, *lacking)}
        if self.run.shard and self.stop_reason:
            codes.add(INCONCLUSIVE)
        return FAILED if FAILED in codes else max(codes, default=0)


def build_findings(results: Results, baseline: Results | None = None) -> Findings:
    run = results.run
    with np.errstate(over="ignore", invalid="ignore"):
        suites = {name: _suite_findings(results, info, baseline) for name, info in results.suites.items()}
    paid = [
        each for cell in results.cells for each in (*cell.requests, *cell.side_requests) if not each.reused
    ]
    purposes = {
        purpose: [spending_of([each for each in paid if each.trace.purpose == purpose])]
        for purpose in get_args(Purpose)
    }
    # An arm with no ledger states its own spending.
    purposes["agent"] += [
        arm.spending
        for suite in suites.values()
        for arm in suite.arms.values()
        if not (arm.by_model or arm.same_as or (arm.reused and arm.reused.cells))
    ]
    unseen = sum(
        has_unseen_cost(cell)
        and not cell.reused_from
        and bool((arm := suites[cell.key.suite].arms.get(cell.key.arm)) is None or arm.by_model)
        for cell in results.cells
        if cell.outcome.unmetered
    )
    spendings = [spending for parts in purposes.values() for spending in parts]
    return Findings(
        format=FORMAT,
        complete=run.stop_reason is None and all(suite.complete for suite in suites.values() if suite.arms),
        stop_reason=run.stop_reason,
        synthetic=any(suite.synthetic for suite in suites.values()),
        spend=Spend(
            budget_usd=None if run.budget is None else run.budget / NANO,
            settled_usd=round(sum(each.known_usd for each in spendings), 9),
            held_usd=round(sum(each.held_usd for each in spendings), 9),
            unknown=sum(each.unknown for each in spendings) + unseen,
            by_purpose={name: round(sum(each.known_usd for each in purposes[name]), 9) for name in purposes},
        ),
        suites=suites,
        run=run,
        revision=results.revision,
    )


def _suite_findings(results: Results, suite: SuiteInfo, earlier: Results | None) -> SuiteFindings:
    found = SuiteGates(results, suite, earlier)
    cells, whole, table, baseline = found.by_arm, found.whole, found.table, found.baseline
    confidence, confirmed = found.confidence, confirmations(suite, results.cells)
    arms = {name: describe_arm(whole, name, cells[name], confidence) for name in cells}
    if suite.schedule:
        arms = {
            name: _as_scheduled(arm, name, results, suite, confirmed.get(name)) for name, arm in arms.items()
        }
    matches = [] if results.run.debugging else matches_of(table, suite.compare)
    recorded = {name for arm in table.arms.values() for name in arm.figures}
    others = [
        *(name for name in METRICS if name in recorded and name not in _MAIN),
        *sorted(recorded - {*METRICS}),
    ]
    used = {model for arm in suite.arms if arm.name in cells for model in arm.models.values()}
    used.update(model for arm in arms.values() for model in arm.by_model)
    used.update(each.model for planned in cells.values() for cell in planned for each in cell.side_requests)
    models = {name: model for name, model in suite.models.items() if name in used or not used}
    last_trial = np.inf if suite.uneven else suite.settled_after or np.inf
    warnings = list(suite_warnings(replace(suite, models=models), whole, cells, arms, baseline))
    if earlier is not None and baseline is None and cells:
        warnings.append("The baseline run has no suite of this name, so nothing is compared with it.")
    answerable = (suite.skipped is None or bool(cells)) and not results.run.shard
    if (
        suite.history.window
        and len(suite.arms) == 1
        and (decline := ControlCheck(suite, found.cells).decline())
    ):
        warnings.append(decline)
    retests = {
        screen.arm: screen.comparison()
        for screen in filter(None, map(found.screen, found.gates))
        if screen.retested
    }
    comparisons = [
        *retests.values(),
        *(
            each
            for each in compare_all(matches, _main_metrics(table), confidence)
            if not (each.arm in retests and each.control == suite.arms[0].name and each.kind == "difference")
        ),
    ]
    against = None if baseline is None or results.run.debugging else _against(baseline, table, confidence)
    compared = [
        (each.arm, each.control) for each in (*comparisons, *(against.comparisons if against else ()))
    ]
    screened = [(screen.arm, screen.control) for screen in filter(None, map(found.screen, found.gates))]
    if (
        against
        and not against.comparisons
        and baseline
        and not baseline_pairs([*arms], [*baseline.table.arms])
    ):
        warnings.append(
            f"The baseline has none of these arms, only {listed([*baseline.table.arms])}, so none is compared with it."
        )
    why = Explanation(results, suite, [*compared, *screened], earlier, baseline.changed if baseline else ())
    return SuiteFindings(
        arms={
            name: replace(arm, flags=flags_of(why.conducts(name, get_args(Role))))
            for name, arm in arms.items()
        },
        behaviour=why.behaviours(),
        lost_tasks=why.lost_tasks(confirmed),
        check_comparisons=_by_check(matches, arms, confidence),
        task_count=max(suite.task_count, len(whole.tasks)),
        comparisons=comparisons,
        gates=_gates(results.run, found) if answerable else [],
        unanswered_gates=() if answerable else suite.gates,
        changes=compare_all(matches, others, confidence),
        baseline=against,
        tags={} if results.run.debugging else _by_tag(table, suite, confidence),
        headline=table.headline,
        tasks=len(whole.tasks),
        groups=None if whole.groups is None else len(set(whole.groups.tolist())),
        trials=max((len(set(arm.trials.tolist())) for arm in whole.arms.values()), default=0),
        complete=suite.skipped is None
        and not _is_open(suite)
        and not any(
            cell.outcome.status is Status.NOT_RUN
            and (cell.key.trial <= last_trial or cell.role not in COUNTED_ROLES)
            for cell in results.cells
            if cell.key.suite == suite.name
        ),
        schedule=suite.schedule,
        settled_after=suite.settled_after,
        skipped=suite.skipped,
        optional=suite.optional,
        synthetic=bool(cells)
        and any(model.synthetic for model in models.values())
        and not any(may_have_spent(cell) for own in cells.values() for cell in own),
        unjailed="none" in (suite.jail or "").replace(",", " ").split(),
        note=suite.note,
        warnings=tuple(warnings),
        always_failed=always_failed(whole, baseline, suite.history),
        agents=[arm for arm in suite.arms if arm.name in cells],
        models=models,
        jail=suite.jail,
        ranking=None if results.run.debugging else rank(table, arms, suite.arms, confidence),
        differences=_differences(results, suite, earlier, [*compared, *screened]),
    )


def _as_scheduled(
    arm: ArmFindings, name: str, results: Results, suite: SuiteInfo, confirmed: Confirmation | None
) -> ArmFindings:
    assert suite.schedule is not None
    own = [cell for cell in results.cells if cell.key.suite == suite.name and cell.key.arm == name]
    found, last = suite.schedule.reuse.get(name), np.inf if suite.uneven else suite.settled_after or np.inf
    return replace(
        arm,
        broken_tasks=tuple(each.task for each in confirmed.broken) if confirmed else None,
        confirmation=confirmed,
        reused=describe_reuse(found, own, results.run) if found else None,
        same_as=suite.schedule.same_as.get(name),
        not_needed=sum(cell.attempt is None and cell.key.trial > last for cell in own),
    )


def _is_open(suite: SuiteInfo) -> bool:
    """Whether its schedule may still ask for cells that are not planned yet."""
    return (
        suite.schedule is not None
        and (suite.uneven or suite.schedule.confirm)
        and not suite.schedule.finished
    )


def _main_metrics(table: Table) -> list[str]:
    """Where scores only repeat the passes, a typical one would say nothing."""
    typical = [name for name in TYPICAL if name != "typical_score" or table.headline == "score"]
    return [*_MAIN, *filter(table.is_typical, typical)]


def _differences(
    results: Results, suite: SuiteInfo, baseline: Results | None, pairs: Sequence[tuple[str, str]]
) -> list[Difference]:
    earlier = baseline.suites.get(suite.name) if baseline else None
    inventories = {**(baseline.inventories if baseline else {}), **results.inventories}
    ours = {arm.name: (arm, suite.models) for arm in suite.arms}
    before = {f"baseline.{arm.name}": (arm, earlier.models) for arm in earlier.arms} if earlier else {}
    known = {name: found for name, found in (before | ours).items() if found[0].parts}
    return [
        Difference(
            arm,
            control,
            parts_that_differ(known[arm][0], known[control][0], suite.models, known[control][1], inventories),
        )
        for arm, control in dict.fromkeys(pairs)
        if arm in known and control in known
    ]


def _gates(run: RunInfo, found: SuiteGates) -> list[GateAnswer]:
    suite = found.suite
    if run.debugging:
        reason = "A --lf run answers no gate, since its cells were chosen by their results."
    elif suite.skipped is not None:
        reason = "The suite was partly skipped, and how many cells it lacks is not known."
    else:
        return list(map(found.answer, found.gates))
    return [GateAnswer(text, "undecided", None, reason) for text in suite.gates]


def _against(baseline: Baseline, table: Table, confidence: Confidence) -> BaselineFindings:
    shared, before = table.on_tasks(baseline.shared), baseline.table
    pairs = baseline_pairs([*table.arms], [*before.arms])
    matches = [Match.of(shared, arm, control, before) for arm, control in pairs]
    comparisons = compare_all(matches, _main_metrics(table), baseline.joined(confidence))
    return BaselineFindings(
        baseline.run.id,
        len(baseline.shared),
        baseline.changed,
        baseline.added,
        baseline.removed,
        comparisons,
        baseline.run.started,
        baseline.run.git_commit,
    )


def _by_check(
    matches: Sequence[Match], arms: Mapping[str, ArmFindings], confidence: Confidence
) -> list[Comparison]:
    """Compares the commonest checks. All their intervals hold together."""
    uses: Counter[str] = Counter()
    for arm in arms.values():
        uses.update({name: counts.passed + counts.failed for name, counts in arm.checks.items()})
    if len(uses) < 2 and all(counts.required for arm in arms.values() for counts in arm.checks.values()):
        return []  # It would only repeat the pass rate.
    metrics = [CHECK + name for name, _ in uses.most_common(_MOST_CHECKS)]
    return compare_all(matches, metrics, confidence.shared_by(len(metrics)))


def _by_tag(table: Table, suite: SuiteInfo, confidence: Confidence) -> dict[str, TagFindings]:
    commonest = sorted(table.tags, key=lambda tag: -len(table.tags[tag]))[:_MOST_TAGS]
    found = {}
    for tag in sorted(commonest):
        part = table.on_tasks(table.tags[tag])
        found[tag] = TagFindings(
            tasks=len(table.tags[tag]),
            arms={name: estimate(table, arm, table.headline, confidence) for name, arm in part.arms.items()},
            comparisons=compare_all(matches_of(part, suite.compare), [table.headline], confidence),
        )
    return found
