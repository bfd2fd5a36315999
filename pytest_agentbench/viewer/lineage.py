"""Puts each arm's runs in the order of their commits, and says which are not the main branch's own, fresh and whole."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from pytest_agentbench.analysis.arms import ArmFindings
from pytest_agentbench.analysis.baseline import without_ref
from pytest_agentbench.analysis.findings import Findings, SuiteFindings
from pytest_agentbench.report.run_summary import RunSummary
from pytest_agentbench.store.records import GitState, RunInfo
from pytest_agentbench.store.runs import StoredRun


@dataclass(frozen=True)
class ArmInRun:
    run: StoredRun
    suite: SuiteFindings
    name: str
    """As its run has it, such as `B:main`."""
    git: GitState | None
    foreign: tuple[str, ...]
    """Why its cells say nothing of the main branch."""
    partial: tuple[str, ...]
    """Why its figures are not those of a fresh, whole run."""

    @property
    def line(self) -> str:
        return without_ref(self.name)

    @property
    def findings(self) -> ArmFindings:
        return self.suite.arms[self.name]

    @property
    def commit(self) -> str:
        return self.git.commit if self.git else self.run.info.git_commit or ""

    @property
    def place(self) -> tuple[float, str, str, str]:
        """Sorts by commit, and then by run."""
        started = self.run.info.started
        when = (
            self.git.committed if self.git else datetime.fromisoformat(started).timestamp() if started else 0
        )
        return when, started, self.run.info.id, self.commit


def lineage(summaries: Sequence[RunSummary], name: str) -> list[ArmInRun]:
    """Returns each arm of each run of this suite, the oldest commit first."""
    arms = [
        (each.run, each.findings, suite, arm.name, arm.git or each.run.info.git)
        for each in summaries
        if each.findings and (suite := each.findings.suites.get(name))
        for arm in suite.agents
        if not suite.arms[arm.name].same_as
    ]
    states = [git for *_, git in arms if git]
    branches = Counter(git.branch for git in states if git.branch)
    # Where no run is of the default branch, the branch with most runs stands for it.
    main = None if any(git.on_main for git in states) or not branches else branches.most_common(1)[0][0]
    found = [
        ArmInRun(
            run,
            suite,
            arm,
            git,
            _foreign(run.info, suite, git, main, others_known=bool(states)),
            _partial(findings, suite, suite.arms[arm]),
        )
        for run, findings, suite, arm, git in arms
    ]
    return sorted(found, key=lambda each: each.place)


def marks_of(run: RunInfo) -> list[str]:
    """Returns what sets a run apart from one of the default branch, in a list of runs."""
    git = run.git
    return _true(
        git and git.on_main is False and _branch(git),
        git and git.edited and "uncommitted edits",
        run.replay_of and "replay",
        run.debugging and "--lf",
    )


def _foreign(
    run: RunInfo, suite: SuiteFindings, git: GitState | None, main: str | None, *, others_known: bool
) -> tuple[str, ...]:
    is_main = git and (git.branch == main if main else git.on_main is not False)
    return (
        *_true(
            git and not is_main and _branch(git),
            git and git.edited and "uncommitted edits",
            not git and others_known and "its branch is not known",
            not git and (run.confirm or (run.reuse and len(suite.arms) > 1)) and "pull request",
            run.replay_of and "replay",
            run.debugging and "--lf",
        ),
    )


def _partial(findings: Findings, suite: SuiteFindings, arm: ArmFindings) -> tuple[str, ...]:
    return (
        *_true(
            arm.reused and arm.reused.cells and "reused cells",
            (arm.tasks < suite.task_count or findings.run.shard) and "only some tasks",
            (findings.stop_reason or not suite.complete) and "incomplete",
        ),
    )


def _branch(git: GitState) -> str:
    return f"branch {git.branch}" if git.branch else "unmerged commit"


def _true(*marks: object) -> list[str]:
    return [str(mark) for mark in marks if mark]
