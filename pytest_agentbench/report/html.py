"""`report.html`: one file that needs no network. The findings are plain HTML; a script draws the grid."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from pytest_agentbench.analysis.failures import task_of
from pytest_agentbench.analysis.findings import Findings
from pytest_agentbench.report.page_data import evidence_of, grid_of, steps_in
from pytest_agentbench.report.templates import embedded, render
from pytest_agentbench.store.records import Status
from pytest_agentbench.store.results import CellResult, Results

_EVIDENCE_CHARACTERS = 6_000_000
_MOST_WITH_EVIDENCE = 2000
_PART_LIMITS = (4_000, 40_000)

_Owned = tuple[Results, CellResult]


def html_chunks(results: Results, findings: Findings, baseline: Results | None = None) -> Iterator[str]:
    return render(
        "report.html",
        findings=findings,
        grid=lambda name: grid_of(results, name, findings.suites[name], baseline),
        excerpts=_excerpts(results, findings, baseline),
        has_evidence=results.has_evidence,
    )


def _excerpts(results: Results, findings: Findings, baseline: Results | None) -> Iterator[tuple[int, str]]:
    """Each cell's evidence by its order, which is negative for a baseline's, as far as the page has room."""
    suites = findings.suites.values()
    examples = {
        (lost.task, side.example)
        for suite in suites
        for lost in suite.lost_tasks
        for side in (lost.before, lost.after)
    }
    for name, arm in (pair for suite in suites for pair in suite.arms.items()):
        firsts = [group.cells[0] for group in arm.failures[:20]] + [flag.cells[0] for flag in arm.flags]
        examples |= {(task_of(first, arm.same_as or name), first) for first in firsts}
    blocks = _by_priority(results, baseline, examples)
    fair = _EVIDENCE_CHARACTERS // (2 * sum(map(len, blocks)) or 1)
    limit, room, cells = min(max(fair, _PART_LIMITS[0]), _PART_LIMITS[1]), _EVIDENCE_CHARACTERS, 0
    for block in blocks:
        steps = [steps_in(run, cell) for run, cell in block]
        shared = set.intersection(*({step.key for step in own} for own in steps))
        for (run, cell), own in zip(block, steps, strict=True):
            data = embedded(evidence_of(run, cell, own, limit, shared))
            if (room := room - len(data)) < 0 or (cells := cells + 1) > _MOST_WITH_EVIDENCE:
                return
            yield cell.order if run is results else -cell.order, data


def _by_priority(
    results: Results, baseline: Results | None, examples: Collection[tuple[str, str]]
) -> list[list[_Owned]]:
    """Returns blocks that hold an example, then those in which the arms differ, those that all failed, and the rest."""
    blocks: dict[tuple[str, str, int], list[_Owned]] = {}
    for run in filter(None, (results, baseline)):
        for cell in run.cells if run.has_evidence else ():
            block = (cell.key.suite, cell.key.task, cell.key.trial)
            if (cell.attempt is not None or not run.folder) and (run is results or block in blocks):
                blocks.setdefault(block, []).append((run, cell))

    tasks = {task for task, _ in examples}

    def rank(block: list[_Owned]) -> tuple[bool, bool, bool, int]:
        statuses = {cell.outcome.status for _, cell in block}
        task = block[0][1].key.task
        is_example = task in tasks and any((task, str(cell.key)) in examples for _, cell in block)
        return not is_example, len(statuses) == 1, Status.PASSED in statuses, block[0][1].key.trial

    return sorted(blocks.values(), key=rank)
