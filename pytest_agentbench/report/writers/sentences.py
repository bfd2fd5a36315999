"""The findings in plain words, for the terminal, the Markdown and the page. Nothing here is escaped."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pytest_agentbench.report import figures
from pytest_agentbench.report.arms import ArmFindings, Estimate, Range
from pytest_agentbench.report.comparisons import NO_BOUND, Comparison, Judgement
from pytest_agentbench.report.differences import Difference
from pytest_agentbench.report.findings import Findings, SuiteFindings
from pytest_agentbench.report.metrics import TYPICAL, metric_named
from pytest_agentbench.report.spending import Spending
from pytest_agentbench.store.records import IN_PROGRESS
from pytest_agentbench.text import count, listed

TONES = {"better": "good", "passed": "good", "worse": "bad", "failed": "bad", "undecided": "warn"}
_USELESS_SPREAD = 1000
_UNBOUNDED = "too few to bound it"
_CLAIMS = {
    "score": ("scores higher", "scores lower"),
    "cost": ("is cheaper", "is dearer"),
    "tokens": ("uses fewer tokens", "uses more tokens"),
    "seconds": ("is faster", "is slower"),
}
"""What may lead when the headline is undecided, in this order, with the words for better and for worse."""
_SLIGHT = 1.05
"""An amount that changed by less does not lead."""


class Conclusion(NamedTuple):
    """What there is to say of one arm against its control."""

    tone: str
    claim: str
    measure: str
    details: Sequence[str]


def conclusions(suite: SuiteFindings) -> list[Conclusion]:
    matches: dict[tuple[str, str], list[Comparison]] = {}
    for each in all_comparisons(suite):
        matches.setdefault((each.arm, each.control), []).append(each)
    differences = {(each.arm, each.control): each for each in suite.differences}
    found = [_conclusion(each, suite.headline, differences.get(pair)) for pair, each in matches.items()]
    return sorted(found, key=lambda conclusion: conclusion.tone == TONES["undecided"])


def all_comparisons(suite: SuiteFindings) -> list[Comparison]:
    return [*suite.comparisons, *(suite.baseline.comparisons if suite.baseline else ())]


def run_notices(findings: Findings) -> Iterator[str]:
    if findings.run.debugging:
        yield "debugging run (--lf): it gives no verdict and answers no gate"
    if any(_in_progress(arm) for suite in findings.suites.values() for arm in suite.arms.values()):
        yield "incomplete: the run is still going"
    elif not findings.complete:
        yield f"incomplete: {findings.stop_reason or 'some planned cells did not run'}"
    if findings.run.stop_early:
        unsettled = any(suite.arms and suite.settled_after is None for suite in findings.suites.values())
        outcome = "; a comparison or a gate was still open after the last look" * unsettled
        yield f"--stop-early: intervals are wider, so that they hold at every look{outcome}"
    if shard := findings.run.shard:
        yield f"shard {shard[0]} of {shard[1]}: `agentbench merge` gives the whole run's verdict, and answers its gates"


def suite_notices(suite: SuiteFindings) -> Iterator[str]:
    if suite.skipped is not None:
        yield f"{'partly ' * bool(suite.arms)}skipped{' (optional)' * suite.optional}: {suite.skipped}"
    if not suite.arms:
        return
    if suite.synthetic:
        yield "scripted model: these figures are synthetic"
    if suite.unjailed:
        yield "unjailed: agents and checks ran with no isolation"
    if suite.note:
        yield suite.note


def shape(suite: SuiteFindings) -> str:
    groups = "" if suite.groups is None else f" in {count(suite.groups, 'group')}"
    settled = "" if suite.settled_after is None else f", settled early after trial {suite.settled_after}"
    arms, trials = count(len(suite.arms), "arm"), count(suite.trials, "trial")
    return f"{count(suite.tasks, 'task')}{groups}, {arms}, {trials}{settled}"


def between(metric: str, interval: Estimate | Range) -> str:
    return f"{figures.figure(metric, interval.low)} to {figures.figure(metric, interval.high)}"


def change_between(metric: str, interval: Comparison | Judgement) -> str:
    useless = metric_named(metric).amount and interval.high > interval.low * _USELESS_SPREAD
    if useless or interval.high == NO_BOUND:
        return _UNBOUNDED
    return f"{figures.change(metric, interval.low)} to {figures.change(metric, interval.high)}"


def changed(comparison: Comparison) -> str:
    unit = " points" if metric_named(comparison.metric).unit == "share" else ""
    return figures.change(comparison.metric, comparison.value) + unit


def endings(arm: ArmFindings) -> str:
    """Why cells did not pass, or an empty string if all did."""
    parts, going = [], _in_progress(arm)
    not_run = arm.not_run - sum(going.values())
    for status, number in (("failed", arm.failed), ("error", arm.error), ("not_run", not_run)):
        if number:
            given = [
                pair
                for pair in arm.reasons.get(status, {}).items()
                if status != "not_run" or pair[0] not in going
            ]
            reasons = listed([why if n == number else f"{n:,} {why}" for why, n in given], 10)
            words = count(number, "error") if status == "error" else f"{number:,} {status.replace('_', ' ')}"
            parts.append(f"{words} ({reasons})" if reasons else words)
    if arm.measured:
        parts.append(f"{arm.measured:,} only measured")
    return "; ".join([*parts, *(f"{number:,} {why}" for why, number in going.items())])


def _in_progress(arm: ArmFindings) -> dict[str, int]:
    return {why: number for why, number in arm.reasons.get("not_run", {}).items() if why in IN_PROGRESS}


def total_cost(spending: Spending) -> str:
    if spending.cost_usd is not None:
        return figures.dollars(spending.cost_usd)
    return f"at least {figures.dollars(spending.known_usd)}" if spending.known_usd else figures.UNKNOWN


def spend(findings: Findings) -> str | None:
    """None when money played no part."""
    money = findings.spend
    if not (money.settled_usd or money.held_usd or money.budget_usd):
        return None
    said = f"Spent {'at least ' * bool(money.unknown)}{figures.dollars(money.settled_usd)}"
    if money.budget_usd is not None:
        said += f" of a budget of {figures.dollars(money.budget_usd)}"
    side = {"the judge": money.by_purpose["judge"], "the simulated user": money.by_purpose["user"]}
    if parts := [f"{figures.dollars(cost)} on {whom}" for whom, cost in side.items() if cost]:
        said += f", with {' and '.join(parts)}"
    if money.held_usd:
        said += f", and {figures.dollars(money.held_usd)} is held for requests with no bill"
    return (
        f"{said} (synthetic)."
        if {suite.synthetic for suite in findings.suites.values() if suite.arms} == {True}
        else f"{said}."
    )


def never_passed(suite: SuiteFindings) -> str | None:
    if not suite.always_failed:
        return None
    tasks = count(len(suite.always_failed), "task")
    return f"No arm ever passed {tasks}: {listed(suite.always_failed, 3)}."


def what_differs(difference: Difference) -> str:
    if not difference.parts:
        return f"{difference.arm} and {difference.control} are the same arm: nothing differs between them."
    return f"What differs: {listed(difference.parts, 6)}."


def _conclusion(
    comparisons: Sequence[Comparison], headline: str, difference: Difference | None
) -> Conclusion:
    by_metric = {each.metric: each for each in comparisons}
    main = by_metric.get(headline, comparisons[0])
    lead = main if main.verdict != "undecided" else _first_decided(by_metric, headline) or main
    undecided = f"{main.arm} against {main.control} is undecided on these tasks"
    details = []
    if lead.verdict == "undecided":
        claim = undecided
        details.append(_what_is_open(lead))
    elif lead is main:
        claim = f"{lead.arm} is {lead.verdict} than {lead.control} on these tasks"
    else:
        words = _CLAIMS[TYPICAL.get(lead.metric, lead.metric)][lead.verdict == "worse"]
        claim = (
            f"{lead.arm} {'typically ' * (lead.metric in TYPICAL)}{words} than {lead.control} on these tasks"
        )
        claim = claim.replace("typically is", "is typically", lead.metric in TYPICAL)
    also = "also " * (lead.general.verdict == lead.verdict != "undecided")
    details.append(
        f"On tasks like these it is {also}{lead.general.verdict} ({change_between(lead.metric, lead.general)})."
    )
    if lead is not main:
        label = "mean score" if main.metric == "score" else metric_named(main.metric).label
        details.append(f"In {label}, {undecided}: {_measured(main)}.")
        details.append(_what_is_open(main))
    rest = [each for each in comparisons if each not in (lead, main) and _adds(each, by_metric, headline)]
    if rest:
        said = "; ".join(_aside(each) for each in rest)
        details.append(f"{said[0].upper()}{said[1:]}.")
    if lead.left_out:
        details.append(
            f"This rests on {count(lead.pairs, 'pair')}; {lead.left_out:,} left out for lack of a result."
        )
    if difference:
        details.append(what_differs(difference))
    return Conclusion(
        TONES[lead.verdict], claim, f"{metric_named(lead.metric).label} {_measured(lead)}", details
    )


def _measured(comparison: Comparison) -> str:
    ends = change_between(comparison.metric, comparison)
    return f"{changed(comparison)} ({ends}, {figures.p_value(comparison.p)})"


def _first_decided(by_metric: Mapping[str, Comparison], headline: str) -> Comparison | None:
    for name in _CLAIMS:
        for found in filter(None, (by_metric.get(name), by_metric.get(f"typical_{name}"))):
            matters = headline == name if name == "score" else not 1 / _SLIGHT < found.value < _SLIGHT
            if found.verdict != "undecided" and matters:
                return found
    return None


def _adds(comparison: Comparison, by_metric: Mapping[str, Comparison], headline: str) -> bool:
    """A typical figure is worth its room where it has a verdict that the mean lacks."""
    if mean := by_metric.get(TYPICAL.get(comparison.metric, "")):
        return comparison.verdict not in ("undecided", mean.verdict)
    return comparison.metric != "requests" and (comparison.metric != "score" or headline == "score")


def _aside(comparison: Comparison) -> str:
    label = metric_named(comparison.metric).label
    return f"{label} {changed(comparison)} ({change_between(comparison.metric, comparison)})"


def _what_is_open(lead: Comparison) -> str:
    if lead.kind == "ratio":
        ends = change_between(lead.metric, lead)
        said = "It may still be anything." if ends == _UNBOUNDED else f"It may still be anywhere from {ends}."
    else:
        worse, better = figures.gap(lead.metric, lead.low), figures.gap(lead.metric, lead.high)
        said = f"It may still be {worse} worse or {better} better."
    if lead.trials_needed:
        said += f" A gap this size takes about {count(lead.trials_needed, 'trial')} to show."
    return said
