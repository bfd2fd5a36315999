"""`report.html`: one file that needs no network. The findings are plain HTML; a script draws the grid."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_agentbench.report.findings import Findings
from pytest_agentbench.report.writers.page_data import evidence_of, grid_of
from pytest_agentbench.report.writers.templates import embedded, render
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
        excerpts=_excerpts(results, baseline),
        has_evidence=results.has_evidence,
    )


def _excerpts(results: Results, baseline: Results | None) -> Iterator[tuple[int, str]]:
    """Each cell's evidence by its order, which is negative for a baseline's, as far as the page has room."""
    cells = _by_priority(results, baseline)
    if not cells:
        return
    limit = min(max(_EVIDENCE_CHARACTERS // (2 * len(cells)), _PART_LIMITS[0]), _PART_LIMITS[1])
    room = _EVIDENCE_CHARACTERS
    for run, cell in cells[:_MOST_WITH_EVIDENCE]:
        data = embedded(evidence_of(run, cell, limit))
        if (room := room - len(data)) < 0:
            return
        yield cell.order if run is results else -cell.order, data


def _by_priority(results: Results, baseline: Results | None) -> list[_Owned]:
    """Blocks in which the arms differ, then those that all failed, then the rest. A block stays together."""
    blocks: dict[tuple[str, str, int], list[_Owned]] = {}
    for run in filter(None, (results, baseline)):
        for cell in run.cells if run.has_evidence else ():
            block = (cell.key.suite, cell.key.task, cell.key.trial)
            if (cell.attempt is not None or not run.folder) and (run is results or block in blocks):
                blocks.setdefault(block, []).append((run, cell))

    def rank(block: list[_Owned]) -> tuple[bool, bool, int]:
        statuses = {cell.outcome.status for _, cell in block}
        return len(statuses) == 1, Status.PASSED in statuses, block[0][1].key.trial

    return [owned for block in sorted(blocks.values(), key=rank) for owned in block]
