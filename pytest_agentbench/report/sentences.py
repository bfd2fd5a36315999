"""The findings in plain words, for the terminal, the Markdown and the page. Nothing here is escaped."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pytest_agentbench.analysis import figures
from pytest_agentbench.analysis.arms import ArmFindings, Estimate, Range
from pytest_agentbench.analysis.comparisons import NO_BOUND, Comparison, Judgement
from pytest_agentbench.analysis.confirmation import how_to_make_history
from pytest_agentbench.analysis.differences import Difference
from pytest_agentbench.analysis.findings import Findings, SuiteFindings
from pytest_agentbench.analysis.metrics import TYPICAL, metric_named
from pytest_agentbench.analysis.ranking import Ranking
from pytest_agentbench.analysis.spending import Spending
from pytest_agentbench.store.records import IN_PROGRESS
from pytest_agentbench.text import count, listed, printable

TONES = {"better": "good", "passed": "good", "worse": "bad", "failed": "bad", "undecided": "warn"}
_USELESS_SPREAD = 1000
_UNBOUNDED = "too few to bound it"
_CLAIMS = {
    "score": ("scores higher", "scores lower"),
    "cost": ("is cheaper", "costs more"),
    "tokens": ("uses fewer tokens", "uses more tokens"),
    "seconds": ("is faster", "is slower"),
}
"""What may lead when the headline is undecided, in this order, with the words for better and for worse."""
_MOST_TOLD_IN_FULL = 3
_MOST_BROKEN = 20
_ROLES = {
    "recheck": "to recheck the history",
    "confirm": "to confirm failures",
    "extra": "chosen by the results",
    "screen": "to choose which tasks to retest",
    "retest": "to retest beside the other arm",
}
_ENDS = {
    "settled": "once more trials would hardly change the answer",
    "budget": "at the budget",
    "max_trials": "at the suite's max_trials",
    "errors": "early, since some tasks only end in errors",
}
_SLIGHT = 1.25
"""An amount that changed by a smaller factor does not lead."""
_FEW_TASKS = 5


class Conclusion(NamedTuple):
    """What there is to say of one arm against its control."""

    tone: str
    claim: str
    measure: str
    details: Sequence[str]
    of_quality: bool = True
    """False where it leads with cost, tokens or time."""


def conclusions(suite: SuiteFindings) -> list[Conclusion]:
    matches: dict[tuple[str, str], list[Comparison]] = {}
    for each in all_comparisons(suite):
        matches.setdefault((each.arm, each.control), []).append(each)
    differences = {(each.arm, each.control): each for each in suite.differences}
    found = {pair: _conclusion(each, suite.headline, differences.get(pair)) for pair, each in matches.items()}
    for pair, said in found.items():
        if any(each.basis == "history" for each in matches[pair]):
            which = "Amounts are" if any(each.basis == "retest" for each in matches[pair]) else "They are"
            doubt = f"{which} compared across runs, where a provider's drift can show. Times are left out."
            found[pair] = said._replace(details=[*said.details, doubt])
    if suite.ranking and len(suite.arms) > _MOST_TOLD_IN_FULL:
        # The ranking and the factors' effects say it for these. `detail_tables` has every comparison.
        matrices, control = {arm.name: arm.matrix for arm in suite.agents}, next(iter(suite.arms))
        found = {
            (arm, other): said
            for (arm, other), said in found.items()
            if (other in suite.arms and other != control)
            or (
                said.tone != TONES["undecided"]
                and not (matrices.get(arm) and matrices[arm] == matrices.get(other))
            )
        }
    decided = [said for tone in ("bad", "good") for said in _at_most_few(found, tone)]
    decided.sort(key=lambda said: not said.of_quality)
    undecided = [said for said in found.values() if said.tone == TONES["undecided"]]
    broken = [said for said in confirmed(suite) if said.tone == "bad"]
    unbroken = [said for said in confirmed(suite) if said.tone != "bad"]
    same = [
        Conclusion(
            "good",
            f"{name} is the same arm as {arm.same_as}",
            "nothing differs, so nothing was run to compare them",
            (),
        )
        for name, arm in suite.arms.items()
        if arm.same_as
    ]
    screened = [
        Conclusion(
            "good" if suite.exit_code == 0 else "warn",
            f"{each.arm} is {'compared with' if suite.exit_code else 'no worse than'} what {each.control} has been",
            "its earlier versions stand in for it",
            [what_differs(each)],
        )
        for each in suite.differences
        if (each.arm, each.control) not in matches
    ]
    ranked = [_choice(suite.ranking, suite.headline)] if suite.ranking else []
    factors = [_factor(suite.ranking)] if suite.ranking and suite.ranking.effects else []
    every = [*broken, *factors, *ranked, *decided, *unbroken, *undecided, *screened, *same]
    if any(gate.outcome != "passed" for gate in suite.gates):
        every.sort(key=lambda said: ("bad", "warn", "good").index(said.tone))
    return every


def _at_most_few(found: Mapping[tuple[str, str], Conclusion], tone: str) -> list[Conclusion]:
    """Returns those of this tone. Where many arms did alike against a control, one conclusion names them all."""
    alike: dict[tuple[str, bool], dict[str, Conclusion]] = {}
    for (arm, control), said in found.items():
        if said.tone == tone:
            against = "their baselines" if control.startswith("baseline.") else control
            alike.setdefault((against, said.of_quality), {})[arm] = said
    told: list[Conclusion] = []
    for (control, of_quality), arms in alike.items():
        words = ("use less", "are better") if tone == "good" else ("use more", "are worse")
        claim = f"{len(arms)} arms {words[of_quality]} than {control} on these tasks"
        told += (
            arms.values()
            if len(arms) < _MOST_TOLD_IN_FULL
            else [Conclusion(tone, claim, listed([*arms], 8), (), of_quality)]
        )
    return told


def _factor(ranking: Ranking) -> Conclusion:
    """Names the factor of a matrix that moves the headline figure most."""
    shown = [
        (each, each.quality)
        for each in ranking.effects
        if each.quality and each.quality.verdict != "undecided"
    ]
    names = dict.fromkeys(each.factor for each in ranking.effects)
    if not shown:
        return Conclusion("warn", "No factor is shown to matter on these tasks", listed([*names]), ())
    effect, quality = max(shown, key=lambda pair: abs(pair[1].value))
    matter = {each.factor for each, _ in shown}
    others = (
        ("These matter too", [name for name in names if name in matter and name != effect.factor]),
        ("Not shown to matter", [name for name in names if name not in matter]),
    )
    return Conclusion(
        "good",
        f"The factor that matters most is {effect.factor}",
        f"{effect.level} against {effect.against}, {metric_named(quality.metric).label} {_measured(quality)}",
        [f"{words}: {listed(factors)}." for words, factors in others if factors],
    )


def confirmed(suite: SuiteFindings) -> Iterator[Conclusion]:
    for name, arm in suite.arms.items():
        if (found := arm.confirmation) is None or found.control in (name, arm.same_as):
            continue
        details: list[str] = []
        for tasks, words in (
            (found.control_fails, f"{found.control} now fails too, so {name} is not shown to have broken"),
            (found.open, "Not decided, for lack of a result"),
            (found.newly_passing, "Newly passing"),
            (found.flaky, "Flaky"),
            (found.unjudged * found.has_history, "Too little history to be judged"),
        ):
            details += [f"{words}: {listed(tasks, 8)}."] if tasks else []
        steady = f"{count(found.judged, 'task')} that {found.control} passed steadily"
        covered = found.judged - len(found.open) - len(found.control_fails)
        if arm.broken_tasks:
            claim = f"{name} broke {count(len(found.broken), 'task')}"
            yield Conclusion("bad", claim, listed(arm.broken_tasks, _MOST_BROKEN), details)
        elif covered:
            part = f"{covered:,} of " * (covered < found.judged)
            claim = f"{name} is not shown to have broken a task"
            yield Conclusion(
                "warn" if found.open else "good", claim, f"this covers {part}the {steady}", details
            )
        else:
            why = (
                f"this run tells nothing of the {steady}"
                if found.judged
                else f"{found.control} passes no task steadily"
            )
            why = why if found.has_history else how_to_make_history(found.control)
            yield Conclusion("warn", f"{name} cannot be judged for broken tasks", why, details)


def schedule_lines(suite: SuiteFindings) -> Iterator[str]:
    """Yields what was reused, and what ran besides."""
    for name, arm in suite.arms.items():
        if (reused := arm.reused) is None:
            continue
        said = f"{name}: nothing reused."
        if reused.cells:
            ages = dict.fromkeys(
                _age(each) for each in (reused.newest_seconds, reused.oldest_seconds) if each is not None
            )
            old = f", {' to '.join(ages)} old" * bool(ages)
            saved = f", which saved {figures.dollars(reused.saved_usd)}" * bool(reused.saved_usd)
            said = f"{name}: {count(reused.cells, 'cell')} reused from {count(len(reused.runs), 'run')}{old}{saved}."
            said += f" {reused.regraded:,} were graded again, since their checks have changed." * bool(
                reused.regraded
            )
        for why, tasks in reused.lacking.items():
            which = "every task" if len(tasks) == suite.tasks > 1 else listed(tasks, 3)
            said += f" Ran {which}, since {why}."
        if also := [
            f"{number:,} {words}" for role, words in _ROLES.items() if (number := reused.fresh.get(role))
        ]:
            said += f" Further cells: {', '.join(also)}."
        yield said
    if suite.schedule and suite.schedule.retested and not suite.schedule.drift:
        arms = " and ".join(suite.schedule.retested)
        yield f"Earlier results did not pass the comparison, so {arms} ran afresh. Only those cells are in the figures."
    if suite.schedule and suite.schedule.auto and suite.schedule.ended_by:
        yield f"--trials=auto stopped {_ENDS[suite.schedule.ended_by]}. The intervals allow for that."


def _age(seconds: float) -> str:
    units = (("day", 86_400), ("hour", 3600), ("minute", 60))
    return next(
        (count(int(seconds // size), unit) for unit, size in units if seconds >= size), "under a minute"
    )


def _choice(ranking: Ranking, metric: str) -> Conclusion:
    best, *others = ranking.arms
    level = f"{metric_named(metric).label} {figures.figure(metric, best.value)}"
    if not any(each.against_best for each in others):
        return Conclusion("warn", "The arms cannot be ranked", f"no other shares a trial with {best.arm}", ())
    close = [each for each in others if each.against_best and each.against_best.verdict != "worse"]
    unknown = [each.arm for each in (best, *close) if each.cost is None]
    but_for = [f"The cost of {listed(unknown)} is unknown, and may be lower."] * bool(
        unknown and ranking.cheapest
    )
    of_known = " of known cost" * bool(unknown)
    chosen = next((each for each in close if each.arm == ranking.cheapest), None)
    if chosen and chosen.against_best:
        claim = f"{chosen.arm} is the cheapest arm{of_known} not shown to be worse than the best, {best.arm}"
        costs = f"{figures.dollars(chosen.cost)} a cell against {figures.dollars(best.cost)}"
        worse = figures.gap(metric, chosen.against_best.low)
        return Conclusion("warn", claim, f"it costs {costs}, and may be up to {worse} worse", but_for)
    if not close:
        shown = all(each.against_best for each in others)
        claim = f"{best.arm} is better than every other arm{' that it can be paired with' * (not shown)}"
        return Conclusion("good", f"{claim} on these tasks", level, ())
    names = listed([each.arm for each in close])
    cheapest = f", and is the cheapest{of_known} that may be the best" * (ranking.cheapest == best.arm)
    leads = "shares the lead" if others[0].value == best.value else "leads"
    return Conclusion(
        "warn", f"{best.arm} {leads}{cheapest}", level, [f"Not shown to be worse: {names}.", *but_for]
    )


def pair_sentences(ranking: Ranking) -> list[tuple[str, str, str]]:
    """For each two arms, how they compare."""
    parts: dict[tuple[str, str], list[str]] = {}
    for each in ranking.pairs:
        parts.setdefault((each.arm, each.control), []).append(f"{_aside(each)}, {each.verdict}")
    return [
        (*pair, printable(f"{pair[0]} against {pair[1]}: {'; '.join(said)}.")) for pair, said in parts.items()
    ]


def origin(run: str, started: str, commit: str | None) -> str:
    facts = ", ".join(filter(None, (figures.moment(started), commit and f"commit {commit[:10]}")))
    return f"{run} ({facts})" if facts else run


def baseline_line(suite: SuiteFindings) -> str | None:
    if (before := suite.baseline) is None:
        return None
    name = origin(before.run or "the earlier run", before.started, before.git_commit)
    changes = [
        f"{each.arm}'s {listed(each.parts, 6)}"
        for each in suite.differences
        if each.parts and each.control not in suite.arms
    ]
    for tasks, word in ((before.changed, "edited"), (before.added, "added"), (before.removed, "removed")):
        changes += [f"{count(len(tasks), 'task')} {word}"] if tasks else []
    known = any(each.control not in suite.arms for each in suite.differences)
    since = (
        f" Changed since: {'; '.join(changes)}." if changes else " No arm or task has changed since." * known
    )
    return f"The baseline is {name}.{since}"


def gate_bounds(suite: SuiteFindings) -> str | None:
    """Why a gate's figure may not be the one on a verdict."""
    if not any("low(" in gate.gate or "high(" in gate.gate for gate in suite.gates):
        return None
    several = len({(each.arm, each.control) for each in all_comparisons(suite)}) > 1
    widened = " A verdict's interval is wider, since it must hold together with the other arms'." * several
    missing = " A gate also allows for cells with no result." * any(
        arm.error or arm.not_run for arm in suite.arms.values()
    )
    return (widened + missing).strip() or None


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
        outcome = "; a comparison or a gate was still undecided at the end" * unsettled
        yield f"--stop-early: intervals are wider, so that they hold whenever the run stops{outcome}"
    if findings.run.replay_of:
        yield "replayed: the model's replies came from a recording, so these are no fresh trials"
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
    if suite.schedule and suite.schedule.drift:
        yield f"drift: {suite.schedule.drift}, so nothing was reused"
    if suite.note:
        yield suite.note


def shape(suite: SuiteFindings) -> str:
    groups = "" if suite.groups is None else f" in {count(suite.groups, 'group')}"
    settled = "" if suite.settled_after is None else f", settled early after trial {suite.settled_after}"
    arms, trials = count(len(suite.arms), "arm"), count(suite.trials, "trial")
    if suite.schedule and suite.schedule.uneven:
        trials = count(sum(arm.planned for arm in suite.arms.values() if not arm.same_as), "cell")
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
    if arm.same_as:
        return ""
    parts, going = [], _in_progress(arm)
    not_run = arm.not_run - sum(going.values()) - arm.not_needed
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
        said += " (a model's max_output makes that less)" * (
            money.held_usd > (money.budget_usd or math.inf) / 10
        )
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
    details, differs = [], [what_differs(difference)] if difference else []
    if lead.basis == "retest":
        tasks = f"the {count(lead.tasks, 'task')} that both ran afresh"
        claim = f"{lead.arm} is {lead.verdict} than {lead.control} on {tasks}"
        claim = claim.replace("undecided", "not shown to be worse")
        details = ["They were chosen to show a difference best, so its size on all tasks is not known."]
        return Conclusion(TONES[lead.verdict], claim, f"pass rate {_measured(lead)}", details + differs)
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
    details.append(_on_other_tasks(lead))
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
    return Conclusion(
        TONES[lead.verdict],
        claim,
        f"{metric_named(lead.metric).label} {_measured(lead)}",
        details + differs,
        lead.kind == "difference",
    )


def _on_other_tasks(lead: Comparison) -> str:
    verdict, ends = lead.general.verdict, change_between(lead.metric, lead.general)
    if verdict != "undecided":
        return f"On other tasks like these it is {'also ' * (verdict == lead.verdict)}{verdict} ({ends})."
    if lead.tasks <= _FEW_TASKS:
        tasks = "One task is" if lead.tasks == 1 else f"{lead.tasks} tasks are"
        return f"{tasks} too few to say anything of other tasks."
    return f"On other tasks like these it could go either way ({ends})."


def _measured(comparison: Comparison) -> str:
    ends = change_between(comparison.metric, comparison)
    return f"{changed(comparison)} ({ends}, {figures.p_value(comparison.p)})"


def _first_decided(by_metric: Mapping[str, Comparison], headline: str) -> Comparison | None:
    """Returns what leads when the headline is undecided. A saving does not, if quality seems to have fallen."""
    has_fallen = headline in by_metric and by_metric[headline].value < 0
    for name in _CLAIMS:
        for found in filter(None, (by_metric.get(name), by_metric.get(f"typical_{name}"))):
            matters = headline == name if name == "score" else not 1 / _SLIGHT < found.value < _SLIGHT
            is_saving = found.kind == "ratio" and found.verdict == "better"
            if found.verdict != "undecided" and matters and not (is_saving and has_fallen):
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
    if lead.kind == "difference" and lead.high < 0:
        return f"It did worse than the earlier results of {lead.control}, and only a fresh run of both can tell why."
    if lead.kind == "ratio":
        ends = change_between(lead.metric, lead)
        said = "It may still be anything." if ends == _UNBOUNDED else f"It may still be anywhere from {ends}."
    else:
        worse, better = figures.gap(lead.metric, lead.low), figures.gap(lead.metric, lead.high)
        said = f"It may still be {worse} worse or {better} better."
    if lead.trials_needed:
        said += f" A gap this size takes about {count(lead.trials_needed, 'trial')} to show."
    return said
