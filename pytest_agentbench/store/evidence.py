"""Where a cell's evidence lies in a run's folder, and what its files are called."""

from __future__ import annotations

from pathlib import PurePosixPath

from pytest_agentbench.store.records import CellKey
from pytest_agentbench.text import slug

JOURNAL = "journal.sqlite"

# A file that would be empty is not written.
TRANSCRIPT = "transcript.jsonl"
"""One object a line: `role` (such as user, model or tool), `text` and perhaps `name`."""
DIFF = "changes.diff"
CHECKS = "checks.log"
EXCHANGES = "requests.jsonl"
"""Written by the gateway, one object a line: `request` (its id in the ledger), `sent` and `reply`."""
CHANGES = "changes.tar"
"""How the final workspace differs from the fixture. A character device stands for a removed file."""
PROTECTED = "protected.tar"
"""The same for protected files and test configuration, as they were when the agent began."""


def evidence_path(key: CellKey, attempt: int) -> PurePosixPath:
    """The folder of one attempt at a cell, from the run's folder."""
    return PurePosixPath("cells", slug(key.suite), slug(key.task), f"{slug(key.arm)}-{key.trial}.{attempt}")


def fixture_path(name: str) -> PurePosixPath:
    """A fixture's snapshot, from the run's folder. All cells that start from it share it."""
    return PurePosixPath("fixtures", f"{slug(name)}.tar")
