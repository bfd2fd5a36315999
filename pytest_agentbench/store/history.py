"""An index of earlier runs by their arms' fingerprints, and the copying of their cells into a new run.

Each journal lists its own fingerprints, so the index is built from those rows and can never be stale.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pytest_agentbench.errors import UserError, shown_path
from pytest_agentbench.store import evidence
from pytest_agentbench.store.evidence import JOURNAL, evidence_path, has_evidence
from pytest_agentbench.store.folder import is_locked
from pytest_agentbench.store.journal import Journal, JournalError, decode
from pytest_agentbench.store.merge import insert
from pytest_agentbench.store.records import CellKey, Inventory, Outcome, Role, SuiteInfo, Trace, Work
from pytest_agentbench.store.runs import StoredRun, runs_in

_ARMS = """
SELECT suites.name, json_extract(arm.value, '$.name'), coalesce(json_extract(arm.value, '$.identity'), '')
FROM suites, json_each(suites.info, '$.arms') AS arm"""
_LAST = "SELECT cell, attempt, outcome, json_extract(outcome, '$.status') AS status, max(id) FROM results GROUP BY cell"
_FINISHED = f"""
SELECT task, arm, trial, role, reused_from, attempt, started, work IS NOT NULL, status,
    json_extract(outcome, '$.graded_by', '$.opened', '$.evidence')
FROM ({_LAST}) AS last JOIN cells ON cells.id = last.cell JOIN attempts ON attempts.id = attempt
WHERE needed AND suite = ? AND arm IN (SELECT value FROM json_each(?)) AND status IN ('passed', 'failed', 'measured')
ORDER BY trial"""
_UNFINISHED = f"""
SELECT task, arm, trial, role FROM cells LEFT JOIN ({_LAST}) AS last ON cells.id = last.cell
WHERE needed AND suite = ? AND role IN ('extra', 'retest')
    AND coalesce(status, '') NOT IN ('passed', 'failed', 'measured')
    AND NOT (SELECT json_extract(info, '$.settled_after') IS NOT NULL FROM suites WHERE name = suite)"""
_SERVED = """
SELECT DISTINCT attempt, json_extract(trace, '$.asked'), json_extract(trace, '$.served') AS served
FROM requests WHERE served NOT NULL"""


class StoredCell(NamedTuple):
    run: StoredRun
    key: CellKey
    role: Role
    origin: str
    """The id of the run that it first ran in."""
    attempt: int
    started: float
    """Every copy of a result has the same, whether it was reused, merged or copied with its folder."""
    has_work: bool
    status: str
    served: Collection[tuple[str, str]]
    """Each model that it asked for, with the version that answered."""
    graded_by: str
    opened: Mapping[str, str]
    evidence: Sequence[str]

    def is_stale(self, suite: SuiteInfo) -> bool:
        """Whether other checks graded it than its run has now, as after a regrade that was stopped."""
        return suite.tasks[self.key.task].grading not in ("", self.graded_by)

    def has_evidence(self) -> bool:
        return has_evidence(self.run.folder, self.key, self.attempt, self.evidence)


class IndexedSuite(NamedTuple):
    run: StoredRun
    name: str
    arms: dict[str, str]
    """Their identities by name."""


@dataclass(frozen=True)
class CellRows:
    """All that a journal holds of one cell."""

    cell: StoredCell
    work: str | None
    outcome: str | None
    """None if the work is to be graded again."""
    requests: Sequence[Sequence[Any]]


class Damaged(Exception):
    """The run has been passed over."""


class History:
    def __init__(self, root: Path, without: Path | None = None) -> None:
        self.warnings: list[str] = []
        self._suites: dict[str, list[IndexedSuite]] = defaultdict(list)
        for run in runs_in(root) if root.is_dir() else ():
            if without is None or run.folder.resolve() != without.resolve():
                with suppress(Damaged):
                    self._index(run)
        for folder in (root, *sorted(root.glob("*/"))):
            if not (folder / JOURNAL).exists() and any(
                (folder / name).exists() for name in ("cells", "journal.new")
            ):
                self._pass_over(folder, f"it has no {JOURNAL}")

    def suites(self, name: str) -> list[IndexedSuite]:
        """The newest first."""
        return list(self._suites[name])

    def read(self, suite: IndexedSuite, arms: Collection[str]) -> tuple[SuiteInfo, list[StoredCell]]:
        """The finished cells of these arms, without their outcomes' details."""
        with self._open(suite.run) as journal:
            info = decode(SuiteInfo, journal.rows("SELECT info FROM suites WHERE name = ?", suite.name)[0][0])
            rows = journal.rows(_FINISHED, suite.name, json.dumps(list(arms)))
            served = defaultdict(list)
            for attempt, asked, version in journal.rows(_SERVED) if rows else ():
                served[attempt].append((asked, version))
        run = suite.run
        return info, [
            StoredCell(
                run,
                CellKey(suite.name, task, arm, trial),
                role,
                origin or run.info.id,
                attempt,
                started,
                has_work,
                status,
                served.get(attempt, ()),
                *(value or empty for value, empty in zip(json.loads(more), ("", {}, ()), strict=True)),  # type: ignore[arg-type]
            )
            for task, arm, trial, role, origin, attempt, started, has_work, status, more in rows
        ]

    def unfinished(self, suite: IndexedSuite) -> list[tuple[CellKey, Role]]:
        """Returns the cells that results chose, and that have no result of their own."""
        with self._open(suite.run) as journal:
            return [(CellKey(suite.name, *key), role) for *key, role in journal.rows(_UNFINISHED, suite.name)]

    def inventories(self, suite: IndexedSuite) -> Mapping[str, Inventory]:
        with self._open(suite.run) as journal:
            return journal.inventories()

    def load(self, run: StoredRun, cells: Sequence[tuple[StoredCell, bool]]) -> list[CellRows]:
        """Each cell comes with whether it is to be graded again. Nothing of a run with any damage is taken."""
        loaded = []
        with self._open(run, verify=True) as journal:
            outcomes = dict(journal.rows("SELECT attempt, outcome FROM results ORDER BY id"))
            for cell, regrade in cells:
                ((work,),) = journal.rows("SELECT work FROM attempts WHERE id = ?", cell.attempt)
                rows = journal.rows("SELECT * FROM requests WHERE attempt = ? ORDER BY id", cell.attempt)
                purposes = [decode(Trace, row[8]).purpose for row in rows]
                decode(Outcome, outcomes[cell.attempt])
                if regrade:
                    decode(Work, work)
                    rows = [row for row, purpose in zip(rows, purposes, strict=True) if purpose != "judge"]
                loaded.append(CellRows(cell, work, None if regrade else outcomes[cell.attempt], rows))
        if not (run.folder / "report.json").exists():
            self.warnings.append(
                f"{shown_path(run.folder)} was cut off. Only the cells that it finished are reused."
            )
        return loaded

    def _index(self, run: StoredRun) -> None:
        if run.problem:
            self._pass_over(
                run.folder, run.problem.partition(f"{JOURNAL}: ")[2].partition(". ")[0] or run.problem
            )
        elif is_locked(run.folder):
            self._pass_over(run.folder, "it is still going")
        elif run.info.reusable and not run.info.debugging:
            found: dict[str, IndexedSuite] = {}
            with self._open(run) as journal:
                for suite, arm, identity in journal.rows(_ARMS):
                    found.setdefault(suite, IndexedSuite(run, suite, {})).arms[arm] = identity
            for name, suite in found.items():
                self._suites[name].append(suite)

    @contextmanager
    def _open(self, run: StoredRun, *, verify: bool = False) -> Iterator[Journal]:
        try:
            with Journal.open(run.folder / JOURNAL, verify=verify) as journal:
                yield journal
        except (UserError, JournalError, ValueError, LookupError) as error:
            cause = str(error).rpartition(f"{JOURNAL}: ")[2].partition(". ")[0].partition("\n")[0]
            self._pass_over(run.folder, cause if "damaged" in cause else f"it is damaged ({cause})")
            for suites in self._suites.values():
                suites[:] = [suite for suite in suites if suite.run is not run]
            raise Damaged from None

    def _pass_over(self, folder: Path, why: str) -> None:
        self.warnings.append(f"The earlier run {shown_path(folder)} was passed over: {why}.")


def copy_cell(rows: CellRows, journal: Journal, folder: Path, key: CellKey, cell: int) -> None:
    """With its requests and its evidence, so that the new run needs no other."""
    stored = rows.cell
    attempt = insert(journal, "attempts", None, cell, stored.started, rows.work)
    numbers = {
        old: insert(journal, "requests", None, attempt, *rest, True) for old, _, *rest, _ in rows.requests
    }
    source, target = (
        stored.run.folder / evidence_path(stored.key, stored.attempt),
        folder / evidence_path(key, attempt),
    )
    evidence.share(source, target, numbers, without=() if rows.outcome else (evidence.CHECKS,))
    if rows.outcome:
        insert(journal, "results", None, cell, attempt, stored.started, rows.outcome)
