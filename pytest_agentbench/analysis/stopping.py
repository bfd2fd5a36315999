"""Decides when a suite needs no more trials."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pytest_agentbench.analysis.comparisons import compare_all, matches_of
from pytest_agentbench.analysis.gates.sensitivity import bound_of
from pytest_agentbench.analysis.gates.suite_gates import SuiteGates
from pytest_agentbench.analysis.gates.tree import Gate
from pytest_agentbench.stats.confidence import Confidence
from pytest_agentbench.store.results import Results


def settled(results: Results, suite: str, trial: int, baseline: Results | None = None) -> bool:
    """Whether the trials up to `trial` give every comparison a verdict and every gate a lasting answer.

    It is for `--stop-early`, and uses confidence sequences, so it may be asked any number of times.
    """
    info, confidence = results.suites[suite], Confidence(sequential=True)
    if not info.uneven:
        results = replace(results, cells=[cell for cell in results.cells if cell.key.trial <= trial])
    found = SuiteGates(results, info, baseline)
    gates = gates_on_trials(found)
    if results.run.debugging or not found.table.arms or not (len(found.table.arms) > 1 or gates):
        return False
    return have_verdicts(found, confidence) and all(map(found.evaluator(confidence).settles, gates))


def gates_settled(found: SuiteGates, gates: Sequence[Gate], narrow: Confidence | None) -> bool:
    """Whether more trials would hardly change the answers of these gates. It is for `--trials=auto`.

    A gate such as `high(B - A) >= 0` would keep equal arms running to the end. It is settled too if it passes with
    the `narrow` interval, since the trials that are left could then hardly fail it.
    """
    evaluator = found.evaluator()

    def will_pass(gate: Gate) -> bool:
        bound = bound_of(gate)
        return bool(narrow and bound and bound.lenient and found.evaluator(narrow).passes(gate))

    return all(evaluator.settles(gate) or will_pass(gate) for gate in gates)


def gates_on_trials(found: SuiteGates) -> list[Gate]:
    """Returns the gates that more trials help to answer, which those on broken tasks are not."""
    evaluator = found.evaluator()
    return [gate for gate in found.gates if not evaluator.counts_broken(gate)]


def have_verdicts(found: SuiteGates, confidence: Confidence) -> bool:
    """Whether every comparison's interval leaves out "no difference"."""
    matches = matches_of(found.table, found.suite.compare)
    compared = compare_all(matches, [found.table.headline], confidence)
    return len(compared) == len(matches) and not any(each.low <= 0 <= each.high for each in compared)
