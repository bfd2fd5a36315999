"""Whether two records of one suite agree on their tasks and arms, and their union."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from pytest_agentbench.store import fingerprint, opened_files
from pytest_agentbench.store.journal import Journal
from pytest_agentbench.store.records import ArmInfo, SuiteInfo, TaskInfo
from pytest_agentbench.text import listed


def differences(old: SuiteInfo, new: SuiteInfo) -> Iterator[str]:
    arms = {arm.name: arm for arm in old.arms}
    sees_solutions = any(fingerprint.SOLUTION in arm.parts for arm in old.arms)
    ignored = set() if sees_solutions else {fingerprint.SOLUTION}
    for task in new.tasks.values():
        if task.id in old.tasks and (parts := fingerprint.changes(old.tasks[task.id], task) - ignored):
            yield f"task '{task.id}' ({listed(sorted(parts), 10)})"
    for arm in new.arms:
        if arm.name in arms and (parts := fingerprint.changes(arms[arm.name], arm)):
            models = {f"role {role}": f"model '{name}'" for role, name in arm.models.items()}
            yield f"arm '{arm.name}' ({listed(sorted({models.get(part, part) for part in parts}), 10)})"


def opened_by_arm(journal: Journal, suite: str) -> Mapping[str, set[tuple[str, str]]]:
    """Returns the files that each arm's cells were seen to read, with their hashes."""
    found = defaultdict(list)
    for arm, opened in journal.opened_files(suite):
        found[arm].append(opened)
    return defaultdict(set, {arm: opened_files.inputs_of(own) for arm, own in found.items()})


def joined(old: SuiteInfo, new: SuiteInfo) -> SuiteInfo:
    """The control stays the control."""
    kinds = sorted({kind for info in (old, new) if info.jail for kind in info.jail.split(", ")})
    before = {arm.name: arm for arm in old.arms}
    arms = before | {arm.name: _joined_arm(before.get(arm.name, arm), arm) for arm in new.arms}
    tasks = {
        **old.tasks,
        **{name: _joined_task(old.tasks.get(name, task), task) for name, task in new.tasks.items()},
    }
    return replace(
        new,
        arms=tuple(arms.values()),
        tasks=dict(sorted(tasks.items(), key=lambda pair: pair[1].position)),
        models={**old.models, **new.models},
        jail=", ".join(kinds) or None,
        jail_versions=tuple(dict.fromkeys(old.jail_versions + new.jail_versions)),
        settled_after=old.settled_after,
        schedule=old.schedule,
        history=old.history,
    )


def _joined_arm(old: ArmInfo, new: ArmInfo) -> ArmInfo:
    """If its cells ran among different files or packages, no later arm is known to be the same as it."""
    return new if old.identity == new.identity else replace(new, identity="")


def _joined_task(old: TaskInfo, new: TaskInfo) -> TaskInfo:
    """Results of an earlier format do not say which checks graded them, so its task does not either."""
    is_regraded = old.grading != new.grading and bool(fingerprint.changes(old, new))
    constants = new.constants if old.constants == new.constants else "mixed"
    return replace(
        new, grading=new.grading if is_regraded else old.grading and new.grading, constants=constants
    )
