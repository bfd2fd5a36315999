"""Decides when `--stop-early` may end a suite."""

from __future__ import annotations

from dataclasses import replace

from pytest_agentbench.report.baseline import align_baseline
from pytest_agentbench.report.columns import cells_by_arm, table_of
from pytest_agentbench.report.comparisons import compare_all, matches_of
from pytest_agentbench.report.gates.evaluator import GateEvaluator
from pytest_agentbench.report.gates.parsing import parse_gate
from pytest_agentbench.stats.confidence import Confidence
from pytest_agentbench.store.results import Results


def settled(results: Results, suite: str, trial: int, baseline: Results | None = None) -> bool:
    """Whether the trials up to `trial` give every comparison a verdict and every gate a lasting answer.

    It uses confidence sequences, so it may be asked any number of times.
    """
    info = results.suites[suite]
    so_far = replace(results, cells=[cell for cell in results.cells if cell.key.trial <= trial])
    table = table_of(info, cells_by_arm(so_far, suite))
    confidence = Confidence(sequential=True)
    matches = matches_of(table, info.compare)
    if results.run.debugging or not table.arms or not (matches or info.gates):
        return False
    verdicts = [each.verdict for each in compare_all(matches, [table.headline], confidence)]
    if len(verdicts) < len(matches) or "undecided" in verdicts:
        return False
    evaluator = GateEvaluator(table, align_baseline(baseline, suite, table), confidence)
    return all(evaluator.settles(parse_gate(text, info)) for text in info.gates)
