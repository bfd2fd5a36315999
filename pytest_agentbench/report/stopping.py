"""Decides when a suite needs no more trials."""

from __future__ import annotations

from dataclasses import replace

from pytest_agentbench.report.baseline import align_baseline, confidence_of
from pytest_agentbench.report.columns import Table, cells_by_arm, table_of
from pytest_agentbench.report.comparisons import compare_all, matches_of
from pytest_agentbench.report.gates.evaluator import GateEvaluator
from pytest_agentbench.report.gates.parsing import parse_gate
from pytest_agentbench.report.gates.sensitivity import bound_of
from pytest_agentbench.report.gates.tree import Gate
from pytest_agentbench.stats.confidence import Confidence
from pytest_agentbench.store.records import SuiteInfo
from pytest_agentbench.store.results import Results


def settled(results: Results, suite: str, trial: int, baseline: Results | None = None) -> bool:
    """Whether the trials up to `trial` give every comparison a verdict and every gate a lasting answer.

    It is for `--stop-early`, and uses confidence sequences, so it may be asked any number of times.
    """
    info = results.suites[suite]
    if not info.uneven:
        results = replace(results, cells=[cell for cell in results.cells if cell.key.trial <= trial])
    table, confidence = table_of(info, cells_by_arm(results, suite)), Confidence(sequential=True)
    evaluator = GateEvaluator(table, align_baseline(baseline, suite, table), confidence)
    gates = _gates(info, evaluator)
    if results.run.debugging or not table.arms or not (len(table.arms) > 1 or gates):
        return False
    return _have_verdicts(table, info, confidence) and all(map(evaluator.settles, gates))


def gates_settled(
    results: Results, suite: str, table: Table, baseline: Results | None, hopeless: Confidence | None
) -> bool:
    """For `--trials=auto`. A suite with no gate goes on until its comparisons have verdicts.

    A gate such as `high(B - A) >= 0` would keep equal arms running to the end. It is settled too if it passes with
    the narrow interval of `hopeless`, since the trials that are left could then hardly fail it.
    """
    info = results.suites[suite]
    confidence, earlier = confidence_of(results.run, info), align_baseline(baseline, suite, table)
    evaluator = GateEvaluator(table, earlier, confidence)

    def will_pass(gate: Gate) -> bool:
        bound = bound_of(gate)
        return bool(
            hopeless and bound and bound.lenient and GateEvaluator(table, earlier, hopeless).passes(gate)
        )

    if gates := _gates(info, evaluator):
        return all(evaluator.settles(gate) or will_pass(gate) for gate in gates)
    return len(table.arms) > 1 and _have_verdicts(table, info, confidence)


def _gates(suite: SuiteInfo, evaluator: GateEvaluator) -> list[Gate]:
    """Those that trials answer."""
    return [gate for text in suite.gates if not evaluator.counts_broken(gate := parse_gate(text, suite))]


def _have_verdicts(table: Table, suite: SuiteInfo, confidence: Confidence) -> bool:
    matches = matches_of(table, suite.compare)
    verdicts = [each.verdict for each in compare_all(matches, [table.headline], confidence)]
    return len(verdicts) == len(matches) and "undecided" not in verdicts
