"""Whether two records of one suite agree on their tasks and arms, and their union."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pytest_agentbench.store import fingerprint
from pytest_agentbench.store.records import SuiteInfo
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
        schedule=old.schedule,
    )
