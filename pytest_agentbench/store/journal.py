"""The run's SQLite file. One process writes it; every write is on disk before its method returns."""

from __future__ import annotations

import json
import sqlite3
import threading
import time
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from pytest_agentbench.errors import UserError
from pytest_agentbench.store.file_systems import is_shared_file_system
from pytest_agentbench.store.migrations import INVENTORIES, migrated
from pytest_agentbench.store.records import (
    FORMAT,
    NOT_STORED,
    STALE_GRADE,
    STALE_GRADE_WITHOUT_WORK,
    CellKey,
    Inventory,
    Outcome,
    Request,
    Revision,
    RunInfo,
    Slot,
    SuiteInfo,
    Trace,
    Work,
)
from pytest_agentbench.store.selection import Selection

_SCHEMA = f"""
BEGIN;
CREATE TABLE run (only INTEGER PRIMARY KEY CHECK (only = 1), info TEXT NOT NULL);
CREATE TABLE suites (name TEXT PRIMARY KEY, info TEXT NOT NULL);
CREATE TABLE cells (
    id INTEGER PRIMARY KEY, suite TEXT NOT NULL, task TEXT NOT NULL, arm TEXT NOT NULL,
    trial INTEGER NOT NULL, step INTEGER NOT NULL DEFAULT 0, role TEXT NOT NULL DEFAULT 'trial',
    needed INTEGER NOT NULL DEFAULT 1, reused_from TEXT, UNIQUE (suite, task, arm, trial));
CREATE TABLE attempts (id INTEGER PRIMARY KEY, cell INTEGER NOT NULL, started REAL NOT NULL, work TEXT);
CREATE TABLE results (
    id INTEGER PRIMARY KEY, cell INTEGER NOT NULL, attempt INTEGER, written REAL NOT NULL,
    outcome TEXT NOT NULL);
CREATE TABLE requests (
    id INTEGER PRIMARY KEY, attempt INTEGER NOT NULL, model TEXT NOT NULL, role TEXT NOT NULL,
    state TEXT NOT NULL, reserved INTEGER NOT NULL, cost INTEGER, started REAL NOT NULL,
    trace TEXT NOT NULL, reused INTEGER NOT NULL DEFAULT 0);
CREATE INDEX requests_of_attempt ON requests (attempt);
CREATE TABLE memories (cell INTEGER NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL,
    PRIMARY KEY (cell, name));
{INVENTORIES};
PRAGMA user_version = {FORMAT};
COMMIT;
"""

_OF_CHOSEN_CELLS = {
    "cells": "id IN chosen",
    "attempts": "cell IN chosen",
    "results": "cell IN chosen",
    "requests": "attempt IN (SELECT id FROM temp.attempts)",
}

_LAST_RESULTS = """
SELECT cell, suite, task, attempt, outcome, max(results.id) FROM results JOIN cells ON cells.id = cell GROUP BY cell"""
_OPENED = """
SELECT arm, json_extract(outcome, '$.opened') FROM results JOIN cells ON cells.id = cell
WHERE suite = ?1 AND json_extract(outcome, '$.status') IN ('passed', 'failed', 'measured')
UNION SELECT arm, json_extract(work, '$.opened') FROM attempts JOIN cells ON cells.id = cell
WHERE suite = ?1 AND json_extract(work, '$.fault') IS NULL"""

T = TypeVar("T")
JournalError = sqlite3.Error


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def encode(record: object) -> str:
    kind: type = type(record)
    return _adapter(kind).dump_json(record, exclude_defaults=True).decode()


def decode(kind: type[T], stored: str) -> T:
    hashable: type = kind
    record: T = _adapter(hashable).validate_json(stored)
    return record


class Journal:
    """Results are only ever added: a cell's last one counts, and earlier ones are its history."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._lock = threading.RLock()
        # A suite of many tasks is slow to decode, and is often read unchanged.
        self._decode_suite = lru_cache(maxsize=8)(partial(decode, SuiteInfo))

    @classmethod
    def create(cls, path: Path, info: RunInfo) -> Journal:
        """Makes the file under another name first, so that one with this name is always whole."""
        draft = path.with_suffix(".new")
        draft.unlink(missing_ok=True)
        connection = sqlite3.connect(draft, isolation_level=None)
        connection.execute("PRAGMA journal_mode = MEMORY")
        connection.executescript(_SCHEMA)
        connection.execute("INSERT INTO run VALUES (1, ?)", (encode(info),))
        connection.close()
        draft.rename(path)
        return cls.open(path, write=True)

    @classmethod
    def open(cls, path: Path, *, write: bool = False, verify: bool = True) -> Journal:
        """To `verify` is to read the whole file for damage."""
        connection = _connect(path, write=write)
        try:
            _verify(connection, path, whole=verify)
            connection = migrated(connection, write=write)
        except BaseException:
            connection.close()
            raise
        if write:
            connection.execute(
                f"PRAGMA journal_mode = {'TRUNCATE' if is_shared_file_system(path) else 'WAL'}"
            )
            connection.execute("PRAGMA synchronous = FULL")
        return cls(connection)

    def close(self) -> None:
        with self._lock:
            try:
                # Leaves one plain file, which opens from a read-only folder too.
                self._connection.execute("PRAGMA busy_timeout = 0")
                self._connection.execute("PRAGMA journal_mode = DELETE")
            except sqlite3.Error:
                pass
            self._connection.close()

    def __enter__(self) -> Journal:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """All or nothing, and the only writer meanwhile. An inner transaction joins the outer one."""
        with self._lock:
            if self._connection.in_transaction:
                yield self._connection
                return
            self._connection.execute("BEGIN IMMEDIATE")
            try:
                yield self._connection
                self._connection.commit()
            except BaseException:
                self._connection.rollback()
                raise

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """All reads inside see one moment, whatever another process writes meanwhile."""
        with self._lock:
            self._connection.execute("SAVEPOINT snapshot")
            try:
                yield
            finally:
                self._connection.execute("RELEASE snapshot")

    def rows(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            return self._connection.execute(query, values).fetchall()

    def write(self, statement: str, *values: object) -> int:
        """Runs one statement, and returns the id of the row that it added."""
        with self.transaction() as connection:
            return connection.execute(statement, values).lastrowid or 0

    def write_unsynced(self, statement: str, *values: object) -> int:
        """A `write` that outlives this process at once, and a power cut after the next ordinary write."""
        with self._lock:
            if self._connection.in_transaction:
                return self.write(statement, *values)
            self._connection.execute("PRAGMA synchronous = NORMAL")
            try:
                return self._connection.execute(statement, values).lastrowid or 0
            finally:
                self._connection.execute("PRAGMA synchronous = FULL")

    def revision(self) -> Revision:
        last = (
            self.rows(f"SELECT coalesce(max(id), 0) FROM main.{table}")[0][0] for table in Revision._fields
        )
        return Revision(*last)

    def select(self, selection: Selection) -> None:
        """From here on this reader sees only these cells: temporary tables stand in for the file's."""
        self.rows(f"CREATE TEMP TABLE chosen AS {selection.query}", *selection.values)
        for table, belongs in _OF_CHOSEN_CELLS.items():
            self.rows(f"CREATE TEMP TABLE {table} AS SELECT * FROM main.{table} WHERE {belongs}")

    def run(self) -> RunInfo:
        return decode(RunInfo, self.rows("SELECT info FROM run")[0][0])

    def save_run(self, info: RunInfo) -> None:
        self.write("UPDATE run SET info = ?", encode(info))

    def suites(self) -> dict[str, SuiteInfo]:
        rows = self.rows("SELECT name, info FROM suites ORDER BY rowid")
        return {name: self._decode_suite(info) for name, info in rows}

    def save_suite(self, info: SuiteInfo) -> None:
        statement = "INSERT INTO suites VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET info = excluded.info"
        self.write(statement, info.name, encode(info))

    def inventories(self) -> dict[str, Inventory]:
        """Returns each by its hash, which is how an arm's `inputs` name it."""
        return {name: json.loads(entries) for name, entries in self.rows("SELECT * FROM inventories")}

    def save_inventories(self, inventories: Mapping[str, Inventory]) -> None:
        for name, entries in inventories.items():
            self.write("INSERT OR IGNORE INTO inventories VALUES (?, ?)", name, json.dumps(entries))

    def plan(self, keys: Iterable[CellKey]) -> None:
        """Adds the cells that are new. A cell's id is its place in the order."""
        with self.transaction() as connection:
            statement = "INSERT OR IGNORE INTO cells (suite, task, arm, trial) VALUES (?, ?, ?, ?)"
            connection.executemany(statement, keys)

    def plan_slots(self, slots: Mapping[CellKey, Slot]) -> None:
        """Adds these cells, or changes their slots."""
        with self.transaction() as connection:
            connection.executemany(
                "INSERT INTO cells VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)"
                " ON CONFLICT (suite, task, arm, trial)"
                " DO UPDATE SET step = ?5, role = ?6, needed = ?7, reused_from = ?8",
                [(*key, *slot) for key, slot in slots.items()],
            )

    def cells(self) -> dict[CellKey, int]:
        """Also those that are not needed."""
        rows = self.rows("SELECT id, suite, task, arm, trial FROM cells ORDER BY id")
        return {CellKey(*key): cell for cell, *key in rows}

    def planned_pairs(self) -> set[tuple[str, str, str]]:
        """Returns each suite, task and arm that has a cell."""
        return set(self.rows("SELECT DISTINCT suite, task, arm FROM cells"))

    def slots(self) -> dict[int, Slot]:
        """By cell. Those with the default slot are left out."""
        query = "SELECT id, step, role, needed, reused_from FROM cells"
        rows = self.rows(f"{query} WHERE step OR role != 'trial' OR NOT needed OR reused_from IS NOT NULL")
        return {cell: Slot(step, role, bool(needed), origin) for cell, step, role, needed, origin in rows}

    def trials(self) -> dict[str, int]:
        """The last planned trial of each suite."""
        return dict(self.rows("SELECT suite, max(trial) FROM cells GROUP BY suite"))

    def begin(self, cell: int) -> int:
        return self.write_unsynced("INSERT INTO attempts (cell, started) VALUES (?, ?)", cell, time.time())

    def attempts(self) -> dict[int, int]:
        """Each attempt's cell, oldest first."""
        return dict(self.rows("SELECT id, cell FROM attempts ORDER BY id"))

    def last_attempt(self) -> int:
        return int(self.rows("SELECT coalesce(max(id), 0) FROM attempts")[0][0])

    def gradable_work(
        self, skip: Container[int] = (), only: int | None = None
    ) -> dict[int, tuple[int, Work]]:
        """By cell, its last attempt and the work that it left. `skip` has cells, and `only` is an attempt."""
        query = "SELECT cell, max(id), work FROM attempts WHERE ?1 IS NULL OR id = ?1 GROUP BY cell"
        return {
            cell: (attempt, work)
            for cell, attempt, stored in self.rows(query, only)
            if stored is not None and cell not in skip and (work := decode(Work, stored)).gradable
        }

    def save_work(self, attempt: int, work: Work) -> None:
        self.write_unsynced("UPDATE attempts SET work = ? WHERE id = ?", encode(work), attempt)

    def finish(self, cell: int, attempt: int | None, outcome: Outcome) -> None:
        statement = "INSERT INTO results (cell, attempt, written, outcome) VALUES (?, ?, ?, ?)"
        self.write(statement, cell, attempt, time.time(), encode(outcome))

    def outcomes(self) -> dict[int, tuple[int | None, Outcome]]:
        """Returns each cell's last result, with the attempt that it grades.

        A grade by other checks than its task now has, as a regrade that was stopped leaves it, counts as no result.
        """
        suites, found = self.suites(), {}
        for cell, suite, task, attempt, stored, _ in self.rows(_LAST_RESULTS):
            outcome, info = (
                decode(Outcome, stored),
                suites[suite].tasks.get(task) if suite in suites else None,
            )
            if outcome.status.final and info and info.grading not in ("", outcome.graded_by):
                why = STALE_GRADE_WITHOUT_WORK if NOT_STORED in outcome.labels else STALE_GRADE
                outcome = replace(
                    Outcome.of("stopped", why), unmetered=outcome.unmetered, opened=outcome.opened
                )
            found[cell] = attempt, outcome
        return found

    def opened_files(self, suite: str) -> list[tuple[str, Mapping[str, str]]]:
        """Returns, with its arm, the `opened` of each stored work, and of each result that is done for good."""
        return [(arm, json.loads(opened)) for arm, opened in self.rows(_OPENED, suite) if opened]

    def history(self, cell: int) -> list[tuple[float, Outcome]]:
        """Every result that a cell has had, oldest first, with the time it was written."""
        rows = self.rows("SELECT written, outcome FROM results WHERE cell = ? ORDER BY id", cell)
        return [(written, decode(Outcome, stored)) for written, stored in rows]

    def requests(self, attempt: int | None = None) -> Iterator[Request]:
        """The ledger's rows in order: all, or one attempt's."""
        where, values = ("", ()) if attempt is None else ("AND attempt = ?", (attempt,))
        last = 0
        query = f"SELECT * FROM requests WHERE id > ? {where} ORDER BY id LIMIT 5000"
        while page := self.rows(query, last, *values):
            for last, owner, model, role, state, reserved, cost, started, trace, reused in page:
                yield Request(
                    last,
                    owner,
                    model,
                    role,
                    state,
                    reserved,
                    cost,
                    started,
                    decode(Trace, trace),
                    bool(reused),
                )

    def spent(self) -> int:
        """The most that the run can have cost so far: what is settled, and what is open or held."""
        return int(
            self.rows(
                "SELECT coalesce(sum(iif(state = 'settled', cost, reserved)), 0) FROM requests WHERE NOT reused"
            )[0][0]
        )

    def reserved(self) -> int:
        """Returns the part of `spent` that is only set aside, for requests that have no bill yet."""
        query = "SELECT coalesce(sum(reserved), 0) FROM requests WHERE state != 'settled' AND NOT reused"
        return int(self.rows(query)[0][0])

    def recall(self, cell: int, name: str) -> str | None:
        rows = self.rows("SELECT value FROM memories WHERE cell = ? AND name = ?", cell, name)
        return rows[0][0] if rows else None

    def remember(self, cell: int, name: str, value: str) -> None:
        self.write("INSERT OR REPLACE INTO memories VALUES (?, ?, ?)", cell, name, value)


def read_run_info(path: Path) -> RunInfo:
    """Quicker than opening the journal, which may have to be migrated first."""
    with closing(_connect(path, write=False)) as connection:
        version = _verify(connection, path, whole=False)
        try:
            info = decode(RunInfo, connection.execute("SELECT info FROM run").fetchone()[0])
        except (sqlite3.DatabaseError, TypeError, ValueError):
            raise _damaged("its settings cannot be read", path) from None
    return info if info.format else replace(info, format=version)


def _connect(path: Path, *, write: bool) -> sqlite3.Connection:
    if not path.is_file():
        raise UserError("there is no journal here. Name the folder of a run, which holds one.", path)
    uri = f"{path.absolute().as_uri()}?mode={'rw' if write else 'ro'}"
    try:
        return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False, timeout=30)
    except sqlite3.OperationalError as error:
        raise UserError(f"cannot open the journal ({error}). Check its permissions.", path) from None


def _verify(connection: sqlite3.Connection, path: Path, *, whole: bool) -> int:
    """Returns the journal's format."""
    try:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        health = connection.execute("PRAGMA quick_check(1)").fetchone()[0] if whole else "ok"
    except sqlite3.DatabaseError as error:
        version, health = 0, str(error)
    if version > FORMAT:
        raise UserError(
            f"this journal has format {version}, and we read up to {FORMAT}. Upgrade pytest-agentbench.", path
        )
    if version == 0 or health != "ok":
        raise _damaged("it holds no run" if health == "ok" else health, path)
    return int(version)


def _damaged(cause: str, path: Path) -> UserError:
    fix = "Restore it from a copy, or start a run in another folder."
    return UserError(f"the journal is damaged ({cause}). {fix}", path)
