"""Which runs of a folder may be removed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_agentbench.store.folder import is_locked
from pytest_agentbench.store.runs import StoredRun


def spared(newest_first: Sequence[StoredRun], keep: int) -> dict[str, str]:
    """By name, why each run stays. The reason is empty for the `keep` newest."""
    reasons = {run.name: "it cannot be read, so it may not be a run" for run in newest_first if run.problem}
    readable = [run for run in newest_first if not run.problem]
    reasons |= {run.name: "it is going" for run in readable if is_locked(run.folder)}
    reasons |= {run.name: "" for run in readable[:keep]}
    staying = [run for run in readable if run.name in reasons]
    for run in staying:  # It grows: what a needed run needs stays too.
        for other, why in _needed_by(run, readable):
            if other.name not in reasons:
                reasons[other.name] = why
                staying.append(other)
    return reasons


def _needed_by(run: StoredRun, others: Sequence[StoredRun]) -> Iterator[tuple[StoredRun, str]]:
    """Not those that it reused: it has its own copy of each such cell."""
    for needed, why in ((run.info.baseline, "the baseline of"), (run.info.replay_of, "the recording of")):
        for other in others if needed else ():
            place = Path(str(needed))
            # A folder of runs that was moved, as a CI cache is, keeps their names.
            if other.folder.resolve() == place.resolve() or (
                other.folder.name == place.name and not place.exists()
            ):
                yield other, f"it is {why} {run.name}"
