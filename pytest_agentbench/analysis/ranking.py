"""Many arms at once: their order, the frontier of cost and quality, and what each factor of a matrix does."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pytest_agentbench.analysis.arms import ArmFindings
from pytest_agentbench.analysis.columns import Columns, Table
from pytest_agentbench.analysis.comparisons import Comparison, Match
from pytest_agentbench.stats.confidence import Confidence
from pytest_agentbench.store.records import ArmInfo

_FEWEST_ARMS = 3
_MOST_WITH_ALL_PAIRS = 16


@dataclass(frozen=True)
class RankedArm:
    arm: str
    value: float
    """Of the suite's headline figure."""
    cost: float | None
    """For each cell. None unless every cell's is known."""
    on_frontier: bool
    """No other arm was at least as good and as cheap, and better in one."""
    against_best: Comparison | None


@dataclass(frozen=True)
class FactorEffect:
    """One level against its factor's first, averaged over the other factors."""

    matrix: str
    factor: str
    level: str
    against: str
    quality: Comparison | None
    cost: Comparison | None


@dataclass(frozen=True)
class Ranking:
    arms: Sequence[RankedArm]
    """The best first."""
    cheapest: str | None
    """Of the arms that are not shown to be worse than the best. None where cost tells no arm from another."""
    pairs: Sequence[Comparison]
    """Each arm against each one above it, in the headline figure and in cost."""
    effects: Sequence[FactorEffect]


def rank(
    table: Table, arms: Mapping[str, ArmFindings], infos: Sequence[ArmInfo], confidence: Confidence
) -> Ranking | None:
    metric = table.headline
    values = {name: found.value for name, arm in arms.items() if (found := getattr(arm, metric))}
    if len(values) < _FEWEST_ARMS:
        return None
    costs = {
        name: cost.mean for name in values if (cost := arms[name].figures.get("cost")) and not cost.unknown
    }
    order = sorted(values, key=lambda name: (-values[name], costs.get(name, np.inf)))
    # The results chose the best, so the intervals must hold for whichever pair they might have chosen.
    together = confidence.shared_by(len(order) * (len(order) - 1) // 2)
    matches = [
        Match.of(table, arm, above)
        for above, arm in itertools.combinations(order, 2)
        if above == order[0] or len(order) <= _MOST_WITH_ALL_PAIRS
    ]
    pairs = [
        found for match in matches for name in (metric, "cost") if (found := _compare(match, name, together))
    ]
    to_best = {each.arm: each for each in pairs if (each.control, each.metric) == (order[0], metric)}
    points = {name: (costs[name], -values[name]) for name in costs if len(set(costs.values())) > 1}
    ranked = [
        RankedArm(name, values[name], costs.get(name), _is_on_frontier(name, points), to_best.get(name))
        for name in order
    ]
    not_worse = [order[0], *(name for name, each in to_best.items() if each.verdict != "worse")]
    cheapest = min((name for name in not_worse if name in points), key=points.__getitem__, default=None)
    return Ranking(ranked, cheapest, pairs, list(_effects(table, infos, confidence)))


def _compare(match: Match, metric: str, confidence: Confidence) -> Comparison | None:
    found = match.compare(metric, confidence)
    return found and replace(found, turnover=None)


def _is_on_frontier(name: str, points: Mapping[str, tuple[float, float]]) -> bool:
    own = points.get(name)
    return own is not None and not any(
        other != own and other[0] <= own[0] and other[1] <= own[1] for other in points.values()
    )


def _effects(table: Table, infos: Sequence[ArmInfo], confidence: Confidence) -> Iterator[FactorEffect]:
    twins: dict[tuple[str, str, str, str], list[Match]] = {}
    for matrix in dict.fromkeys(info.matrix for info in infos if info.matrix):
        members = [info for info in infos if info.matrix == matrix and info.name in table.arms]
        for factor in members[0].factors if members else ():
            first = members[0].factors[factor]
            for arm, control in itertools.product(members, members):
                level = arm.factors.get(factor, first)
                if level != first and {**arm.factors, factor: first} == control.factors:
                    key = (matrix, factor, level, first)
                    twins.setdefault(key, []).append(Match.of(table, arm.name, control.name))
    together = confidence.shared_by(len(twins))
    for key, matches in twins.items():
        quality, cost = (
            _compare(_averaged(matches, metric, *key[2:]), metric, together)
            for metric in (table.headline, "cost")
        )
        yield FactorEffect(*key, quality, cost)


def _averaged(matches: Sequence[Match], metric: str, level: str, against: str) -> Match:
    """One pair for each block, since the cells of a block share a seed and are not independent."""
    ours = np.concatenate([match.ours.values(metric) for match in matches])
    theirs = np.concatenate([match.theirs.values(metric) for match in matches])
    places = np.concatenate([np.column_stack((match.ours.tasks, match.ours.trials)) for match in matches])
    whole = ~np.isnan(ours + theirs)
    blocks, block_of, sizes = np.unique(places[whole], axis=0, return_inverse=True, return_counts=True)
    sides = (
        Columns(
            blocks[:, 0],
            blocks[:, 1],
            sizes > 0,
            {metric: np.bincount(block_of.ravel(), values[whole]) / sizes},
        )
        for values in (ours, theirs)
    )
    return Match(level, against, matches[0].table, next(sides), next(sides), 0)
