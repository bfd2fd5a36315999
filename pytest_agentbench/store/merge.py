"""Copies one journal's attempts, results, requests and memories into another."""

from __future__ import annotations

from pytest_agentbench.store.journal import Journal


def copy_rows(source: Journal, target: Journal) -> tuple[int, int]:
    """Attempts and requests are numbered on from those already there. Returns what was added to the ids of each."""
    planned = target.cells()
    cells = {cell: planned[key] for key, cell in source.cells().items()}
    attempts = target.last_attempt()
    ((requests,),) = target.rows("SELECT coalesce(max(id), 0) FROM requests")
    for attempt, cell, *rest in source.rows("SELECT * FROM attempts"):
        insert(target, "attempts", attempt + attempts, cells[cell], *rest)
    graded = {cell for (cell,) in target.rows("SELECT cell FROM results")}
    for _, cell, attempt, *rest in source.rows("SELECT * FROM results ORDER BY id"):
        if attempt or cells[cell] not in graded:
            insert(target, "results", None, cells[cell], attempt and attempt + attempts, *rest)
    for request, attempt, *rest in source.rows("SELECT * FROM requests"):
        insert(target, "requests", request + requests, attempt + attempts, *rest)
    for cell, name, value in source.rows("SELECT * FROM memories"):
        target.remember(cells[cell], name, value)
    return attempts, requests


def insert(journal: Journal, table: str, *values: object) -> int:
    return journal.write(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", *values)
