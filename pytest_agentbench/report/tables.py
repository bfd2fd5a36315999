"""The findings as tables of plain text, which each format escapes and lays out in its own way."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from pytest_agentbench.analysis import figures
from pytest_agentbench.analysis.arms import ArmFindings, Estimate, Summary
from pytest_agentbench.analysis.comparisons import Comparison
from pytest_agentbench.analysis.findings import SuiteFindings
from pytest_agentbench.analysis.metrics import CHECK, METRICS, metric_named
from pytest_agentbench.analysis.ranking import Ranking
from pytest_agentbench.analysis.spending import Spending
from pytest_agentbench.report import sentences
from pytest_agentbench.text import listed

NONE = "-"
_USUAL_K = ("1", "2", "3", "4", "5", "10", "20", "50", "100")
_MOST_WORDS = 12


class TextTable(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""


def arms_table(suite: SuiteFindings) -> TextTable:
    """The few columns that every reader wants. One that no arm has a figure for is left out."""

    def mean(metric: str) -> Callable[[ArmFindings], str]:
        if not any(metric in arm.figures and arm.figures[metric].total for arm in suite.arms.values()):
            return lambda _: NONE
        return lambda arm: _mean(metric, arm.figures.get(metric))

    columns: dict[str, Callable[[ArmFindings], str]] = {
        "passed": lambda arm: f"{arm.passed:,}/{arm.passed + arm.failed:,}" if arm.pass_rate else NONE,
        "pass rate (95% interval)": lambda arm: _estimate("pass_rate", arm.pass_rate),
        "score": lambda arm: _estimate("score", arm.score) if suite.headline == "score" else NONE,
        "cost/cell": mean("cost"),
        "tokens/cell": mean("tokens"),
        "time/cell": mean("seconds"),
    }
    rows = [[name, *(column(arm) for column in columns.values())] for name, arm in suite.arms.items()]
    table = TextTable("Arms", ["arm", *columns], rows)
    table = _ranked(table, suite.ranking) if suite.ranking else table
    if suite.schedule and suite.schedule.uneven and any(map(_is_reweighted, suite.arms.values())):
        weights = "Each task weighs the same in a pass rate, however many cells it has."
        table = table._replace(caption=f"{table.caption} {weights}".strip())
    return _without_empty_columns(table)


def _mean(metric: str, summary: Summary | None) -> str:
    if summary is None or (summary.unknown and not summary.total):
        return figures.UNKNOWN
    return figures.figure(metric, summary.mean) + f" ({summary.unknown:,} unknown)" * bool(summary.unknown)


def _is_reweighted(arm: ArmFindings) -> bool:
    """Whether its pass rate is visibly not its passes over its cells."""
    return bool(arm.pass_rate and abs(arm.pass_rate.value - arm.passed / (arm.passed + arm.failed)) > 0.001)


def _ranked(table: TextTable, ranking: Ranking) -> TextTable:
    """The same with the best arm first, and how far each is from it."""
    rest = {row[0]: row for row in table.rows}
    rows = []
    for place, ranked in enumerate(ranking.arms):
        name, passed, rate, score, cost, *others = rest.pop(ranked.arm)
        gap = _change(ranked.against_best) if place else "best"
        rows.append([name, passed, rate, score, gap, cost + " *" * ranked.on_frontier, *others])
    rows += [[*row[:4], NONE, *row[4:]] for row in rest.values()]
    header = [*table.header[:4], "against the best", *table.header[4:]]
    frontier = "* On the frontier: no other arm was both as good and as cheap."
    return TextTable("Ranking", header, rows, frontier * any(each.on_frontier for each in ranking.arms))


def effects_table(suite: SuiteFindings) -> TextTable:
    effects = suite.ranking.effects if suite.ranking else ()
    several = len({each.matrix for each in effects}) > 1
    rows = [
        [
            f"{each.matrix}: " * several + each.factor,
            f"{each.level} vs {each.against}",
            _change(each.quality),
            _change(each.cost),
        ]
        for each in effects
    ]
    header = ["factor", "levels", metric_named(suite.headline).label, "cost"]
    caption = "Each is averaged over the other factors."
    return _without_empty_columns(TextTable("Effect of each factor", header, rows, caption))


def _change(comparison: Comparison | None) -> str:
    if comparison is None:
        return NONE
    metric, verdict = comparison.metric, comparison.verdict
    said = f"{figures.change(metric, comparison.value)} ({sentences.change_between(metric, comparison)})"
    return said if verdict == "undecided" else f"{said} {verdict}"


def checks_table(suite: SuiteFindings) -> TextTable:
    """Each check's own passes. It has no rows where it would only repeat the arms' table."""
    known = {name: counts for arm in suite.arms.values() for name, counts in arm.checks.items()}
    changes = {(each.metric, each.arm, each.control): each for each in suite.check_comparisons}
    pairs = dict.fromkeys(key[1:] for key in changes)
    rows = [
        [
            name + " (not required)" * (not counts.required),
            *(
                f"{own.passed:,}/{own.passed + own.failed:,}" if (own := arm.checks.get(name)) else NONE
                for arm in suite.arms.values()
            ),
            *(_change(changes.get((CHECK + name, *pair))) for pair in pairs),
        ]
        for name, counts in known.items()
        if len(known) > 1 or not counts.required
    ]
    return TextTable(
        "Checks", ["check", *suite.arms, *(f"{arm} against {control}" for arm, control in pairs)], rows
    )


def checks_stand_out(suite: SuiteFindings) -> bool:
    """Whether that table belongs at the top: it is small, and has a check that decides no cell or a verdict."""
    counted_only = any(not counts.required for arm in suite.arms.values() for counts in arm.checks.values())
    is_small = len(suite.arms) <= 3 and len(checks_table(suite).rows) <= _MOST_WORDS
    return is_small and (counted_only or any(each.verdict != "undecided" for each in suite.check_comparisons))


def detail_tables(suite: SuiteFindings) -> list[TextTable]:
    """Everything else that is known. A table with no rows is left out."""
    compared = sentences.all_comparisons(suite)
    tables = (
        _comparisons("Paired comparisons", (each for each in compared if _tells(each.metric, suite))),
        checks_table(suite),
        _turnover(suite),
        _tags(suite),
        _outcomes(suite),
        repeats_table(suite),
        _figures(suite),
        _comparisons("Other paired changes", suite.changes),
        _spending("model", {name: arm.by_model for name, arm in suite.arms.items()}),
        _spending("role", {name: arm.by_role for name, arm in suite.arms.items() if len(arm.by_role) > 1}),
        _counts(suite),
        _agents(suite),
        _models(suite),
    )
    return [_without_empty_columns(table) for table in tables if table.rows]


def _tells(metric: str, suite: SuiteFindings) -> bool:
    """Scores that only repeat the passes would show as fractions beside the same percents."""
    return metric != "score" or suite.headline == "score"


def _without_empty_columns(table: TextTable) -> TextTable:
    kept = [index for index in range(len(table.header)) if any(row[index] != NONE for row in table.rows)]
    rows = [[row[index] for index in kept] for row in table.rows]
    return table._replace(header=[table.header[index] for index in kept], rows=rows)


def _estimate(metric: str, estimate: Estimate | None) -> str:
    if estimate is None:
        return NONE
    return f"{figures.figure(metric, estimate.value)} ({sentences.between(metric, estimate)})"


def _comparisons(title: str, comparisons: Iterable[Comparison]) -> TextTable:
    rows = [
        [
            f"{each.arm} vs {each.control}",
            metric_named(each.metric).label,
            sentences.changed(each),
            f"{each.verdict} ({sentences.change_between(each.metric, each)})",
            f"{each.general.verdict} ({sentences.change_between(each.metric, each.general)})",
            f"{each.pairs:,}" + (f" ({each.left_out:,} left out)" if each.left_out else ""),
            figures.number(each.trials_needed) if each.trials_needed else NONE,
        ]
        for each in comparisons
    ]
    header = [
        "arms",
        "figure",
        "change",
        "on these tasks",
        "on tasks like these",
        "pairs",
        "trials to settle",
    ]
    return TextTable(title, header, rows, "For each figure, the 95% intervals of all the arms hold together.")


def _turnover(suite: SuiteFindings) -> TextTable:
    rows = [
        [
            f"{each.arm} vs {each.control}",
            f"{moved.wins:,} / {moved.losses:,}",
            figures.p_value(moved.mcnemar_p),
            NONE if moved.rescue is None else figures.percent(moved.rescue),
            NONE if moved.retention is None else figures.percent(moved.retention),
            listed(moved.tasks_won, 3) or NONE,
            listed(moved.tasks_lost, 3) or NONE,
        ]
        for each in sentences.all_comparisons(suite)
        if (moved := each.turnover) and each.metric == suite.headline
    ]
    header = ["arms", "pairs won / lost", "exact McNemar", "rescue", "retention", "tasks won", "tasks lost"]
    caption = "Rescue is the share of the control's failures that the arm passed; retention, of its passes."
    by_score = "A pair is won by the higher score."
    return TextTable("Won and lost", header, rows, by_score if suite.headline == "score" else caption)


def _tags(suite: SuiteFindings) -> TextTable:
    rows = []
    for tag, found in suite.tags.items():
        against = {each.arm: each for each in reversed(found.comparisons)}
        for arm, estimate in found.arms.items():
            change = verdict = NONE
            if each := against.get(arm):
                change = f"{sentences.changed(each)} ({sentences.change_between(each.metric, each)})"
                verdict = each.verdict
            rows.append(
                [f"{tag} ({found.tasks:,})", arm, _estimate(suite.headline, estimate), change, verdict]
            )
    header = ["tag (tasks)", "arm", metric_named(suite.headline).label, "against the control", "verdict"]
    return TextTable("By tag", header, rows, "Among many tags, one may stand out by chance.")


def _outcomes(suite: SuiteFindings) -> TextTable:
    rows = [
        [
            name,
            f"{arm.planned:,}",
            f"{arm.passed:,}",
            sentences.endings(arm) or NONE,
            sentences.between("pass_rate", arm.pass_rate.general) if arm.pass_rate else NONE,
            sentences.total_cost(arm.spending) if arm.spending.known_usd or arm.by_model else NONE,
            figures.dollars(arm.cost_per_pass) if arm.cost_per_pass else NONE,
        ]
        for name, arm in suite.arms.items()
    ]
    header = ["arm", "planned", "passed", "the rest", "pass rate on tasks like these", "cost", "cost/pass"]
    return TextTable("Outcomes", header, rows)


def repeats_table(suite: SuiteFindings) -> TextTable:
    most = max((len(arm.pass_at_k) for arm in suite.arms.values()), default=0)
    ks = [k for k in dict.fromkeys((*_USUAL_K, str(most))) if int(k) <= most]
    rows = [
        [name, label, *(figures.percent(curve[k]) if k in curve else NONE for k in ks)]
        for name, arm in suite.arms.items()
        for label, curve in (("pass@k", arm.pass_at_k), ("pass^k", arm.pass_all_k))
        if most > 1
    ]
    caption = "pass@k is the chance that any of k trials passes; pass^k, that all of them do."
    return TextTable("Repeats", ["arm", "figure", *(f"k = {k}" for k in ks)], rows, caption)


def _figures(suite: SuiteFindings) -> TextTable:
    # The arms' own come first, since a long table is cut short in Markdown.
    own = [metric for arm in suite.arms.values() for metric in arm.metrics]
    summaries: dict[str, dict[str, Summary]] = {metric: {} for metric in (*own, *METRICS)}
    for name, arm in suite.arms.items():
        for metric, summary in {**arm.figures, **arm.metrics}.items():
            summaries[metric][name] = summary
    rows = [
        [
            metric_named(metric).label,
            arm,
            figures.figure(metric, each.mean),
            figures.figure(metric, each.median),
            f"{figures.figure(metric, each.q1)} to {figures.figure(metric, each.q3)}",
            f"{each.cells:,}" + (f" ({each.unknown:,} unknown)" if each.unknown else ""),
        ]
        for metric, arms in summaries.items()
        if not metric_named(metric).amount or any(each.total for each in arms.values())
        if _tells(metric, suite)
        for arm, each in arms.items()
    ]
    return TextTable("For each cell", ["figure", "arm", "mean", "median", "quartiles", "cells"], rows)


def _spending(part: str, arms: Mapping[str, Mapping[str, Spending]]) -> TextTable:
    rows = [
        [
            arm,
            name,
            *map(
                figures.number, (spent.requests, spent.input_tokens, spent.cached_tokens, spent.output_tokens)
            ),
            sentences.total_cost(spent),
            figures.dollars(spent.held_usd) if spent.held_usd else NONE,
            f"{spent.unknown:,}" if spent.unknown else NONE,
            listed(spent.served) or NONE,
        ]
        for arm, parts in arms.items()
        for name, spent in parts.items()
    ]
    header = ["arm", part, "requests", "input", "cached", "output", "cost", "held", "unpriced", "served"]
    return TextTable(f"Tokens and cost by {part}", header, rows)


def _counts(suite: SuiteFindings) -> TextTable:
    def tally(counts: Mapping[str, int]) -> str:
        return listed([f"{word} {number:,}" for word, number in counts.items()], _MOST_WORDS)

    rows = [
        [name, what, tally(counts)]
        for name, arm in suite.arms.items()
        for what, counts in (("tool calls", arm.tool_calls), *arm.labels.items())
        if counts
    ]
    return TextTable("Tool calls and labels", ["arm", "what", "counts"], rows)


def _agents(suite: SuiteFindings) -> TextTable:
    def prompts(arm: ArmFindings) -> str:
        if arm.same_system_prompt is None:
            return NONE
        hashes = listed([each[:12] for each in arm.system_prompts], 3)
        return f"{'the same in every cell' if arm.same_system_prompt else 'differs between cells'}: {hashes}"

    rows = [
        [
            agent.name,
            " ".join(filter(None, (agent.agent, agent.version))) or NONE,
            ", ".join(
                model if role == "model" else f"{role}: {model}" for role, model in agent.models.items()
            )
            or NONE,
            prompts(suite.arms[agent.name]),
            agent.hash[:12] or NONE,
        ]
        for agent in suite.agents
    ]
    known = any(cell != NONE for row in rows for cell in row[1:])
    return TextTable("Agents", ["arm", "agent", "models", "system prompt", "hash"], rows if known else [])


def _models(suite: SuiteFindings) -> TextTable:
    def pairs(value: object) -> str:
        if isinstance(value, Mapping):
            return ", ".join(f"{key} {item}" for key, item in value.items() if item not in (None, [], {}))
        return "" if value is None else str(value)

    rows = [
        [
            name,
            model.id,
            model.api,
            pairs(model.price) or figures.UNKNOWN,
            model.price_source or NONE,
            pairs(model.settings) or NONE,
        ]
        for name, model in suite.models.items()
    ]
    return TextTable("Models", ["model", "id", "api", "USD a million tokens", "price from", "settings"], rows)
