"""Joins two records of one suite, and refuses if they disagree on a task or an arm."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pytest_agentbench.store.records import ArmInfo, SuiteInfo, TaskInfo


def differences(old: SuiteInfo, new: SuiteInfo) -> Iterator[str]:
    for task in new.tasks.values():
        if (was := old.tasks.get(task.id)) and was.hash != task.hash:
            yield f"task '{task.id}' ({_changed_parts(was, task)})"
    arms = {arm.name: arm for arm in old.arms}
    for arm in new.arms:
        if arm.name in arms and arms[arm.name].hash != arm.hash:
            yield f"arm '{arm.name}' ({_changed_parts(arms[arm.name], arm)})"


def _changed_parts(old: TaskInfo | ArmInfo, new: TaskInfo | ArmInfo) -> str:
    return ", ".join(
        key for key in sorted({*old.parts, *new.parts}) if old.parts.get(key) != new.parts.get(key)
    )


def joined(old: SuiteInfo, new: SuiteInfo) -> SuiteInfo:
    """The control stays the control."""
    kinds = sorted({kind for info in (old, new) if info.jail for kind in info.jail.split(", ")})
    return replace(
        new,
        arms=tuple({arm.name: arm for arm in (*old.arms, *new.arms)}.values()),
        tasks=dict(sorted({**old.tasks, **new.tasks}.items(), key=lambda pair: pair[1].position)),
        models={**old.models, **new.models},
        jail=", ".join(kinds) or None,
        jail_versions=tuple(dict.fromkeys(old.jail_versions + new.jail_versions)),
        settled_after=old.settled_after,
    )
