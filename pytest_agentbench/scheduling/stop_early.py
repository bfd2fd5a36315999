"""`--stop-early`: one trial at a time, until the comparisons and the gates are settled."""

from __future__ import annotations

from pytest_agentbench.analysis.stopping import settled
from pytest_agentbench.scheduling.protocol import Progress, Proposal


def next_step(progress: Progress) -> Proposal | None:
    suite, schedule = progress.suite, progress.schedule
    if not schedule.stop_early or suite.settled_after or schedule.ended_by:
        return None
    if schedule.uneven:
        have = progress.count()
        trial = 1 + min(have[pair] for pair in progress.pairs)
        wanted = progress.up_to(dict.fromkeys(progress.pairs, min(trial, schedule.trials)))
    else:
        trial = min((key.trial for key in progress.later), default=0)
        wanted = {key[1:3]: 1 for key in progress.later if key.trial == trial}
    if wanted and settled(progress.results, suite.name, trial - 1, progress.baseline):
        return Proposal(settled_after=trial - 1)
    return Proposal(wanted, "extra") if wanted else None
