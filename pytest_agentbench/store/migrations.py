"""Brings a journal of an earlier format up to today's."""

from __future__ import annotations

import sqlite3

from pytest_agentbench.store.records import FORMAT

INVENTORIES = "CREATE TABLE inventories (hash TEXT PRIMARY KEY, entries TEXT NOT NULL)"
_TO_FORMAT = {
    2: (
        "UPDATE run SET info = json_set(info, '$.format', 1, '$.reusable', json('false'))",
        "ALTER TABLE cells ADD step INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE cells ADD role TEXT NOT NULL DEFAULT 'trial'",
        "ALTER TABLE cells ADD needed INTEGER NOT NULL DEFAULT 1",
        "ALTER TABLE cells ADD reused_from TEXT",
        "ALTER TABLE requests ADD reused INTEGER NOT NULL DEFAULT 0",
    ),
    3: (
        INVENTORIES,
        "UPDATE suites SET info = json_set(info, '$.history', json_object('totals', "
        " json(json_extract(info, '$.schedule.earlier'))))"
        " WHERE json_extract(info, '$.schedule.earlier') IS NOT NULL",
    ),
}
"""The statements that lead to each format from the one before."""


def migrated(connection: sqlite3.Connection, *, write: bool) -> sqlite3.Connection:
    """A writer changes the file, all at once. A reader gets a copy in memory, and leaves the file as it is."""
    (stored,) = connection.execute("PRAGMA user_version").fetchone()
    if stored == FORMAT:
        return connection
    if not write:
        file, connection = (
            connection,
            sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False),
        )
        file.backup(connection)
        file.close()
    statements = [statement for step in range(stored + 1, FORMAT + 1) for statement in _TO_FORMAT[step]]
    connection.executescript(
        ";".join(["BEGIN IMMEDIATE", *statements, f"PRAGMA user_version = {FORMAT}", "COMMIT"])
    )
    return connection
