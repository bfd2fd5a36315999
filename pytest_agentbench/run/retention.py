"""Which runs of a folder may be removed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pytest_agentbench.errors import UserError
from pytest_agentbench.store.evidence import JOURNAL
from pytest_agentbench.store.folder import is_locked
from pytest_agentbench.store.journal import Journal, JournalError
from pytest_agentbench.store.records import RunInfo, SuiteInfo
from pytest_agentbench.store.runs import StoredRun


def spared(newest_first: Sequence[StoredRun], keep: int) -> dict[str, str]:
    """By name, why each run stays. The reason is empty for the `keep` newest."""
    reasons = {run.name: "it cannot be read, so it may not be a run" for run in newest_first if run.problem}
    readable = [run for run in newest_first if not run.problem]
    reasons |= {run.name: "it is going" for run in readable if is_locked(run.folder)}
    reasons |= {run.name: f"it is the history of {suite}" for suite, run in _histories(readable, keep)}
    reasons |= {run.name: "" for run in readable[:keep]}
    staying = [run for run in readable if run.name in reasons]
    for run in staying:  # It grows: what a needed run needs stays too.
        for other, why in _needed_by(run, readable):
            if other.name not in reasons:
                staying.append(other)
            reasons[other.name] = reasons.get(other.name, why) and why
    return reasons


def _histories(newest_first: Sequence[StoredRun], keep: int) -> Iterator[tuple[str, StoredRun]]:
    """Yields, for each suite, the `keep` runs that serve best as its history. Pull requests must not displace them."""
    ranked = defaultdict(list)
    for run in newest_first:
        with suppress(UserError, JournalError), Journal.open(run.folder / JOURNAL, verify=False) as journal:
            for suite in journal.suites().values():
                ranked[suite.name].append((_drawbacks(run.info, suite), run))
    for name, runs in ranked.items():
        best = min(drawbacks for drawbacks, _ in runs)
        yield from [(name, run) for drawbacks, run in runs if drawbacks == best][:keep]


def _drawbacks(run: RunInfo, suite: SuiteInfo) -> tuple[bool, ...]:
    """Returns what speaks against a run as the main branch's history, the gravest first."""
    states = list(filter(None, (arm.git or run.git for arm in suite.arms)))
    return (
        bool(run.replay_of or run.debugging or not suite.arms),
        any(state.on_main is False for state in states),
        run.confirm or bool(run.reuse and len(suite.arms) > 1),
        any(state.edited for state in states),
        bool(run.shard or run.stop_reason) or len(suite.tasks) < suite.task_count,
    )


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
