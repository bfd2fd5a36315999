"""Gathers what earlier runs say of a suite's control, whichever version of it they ran."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from pytest_agentbench.analysis.gates.screening import WINDOW
from pytest_agentbench.run import reuse
from pytest_agentbench.run.messages import SuitePlan
from pytest_agentbench.stats.confirming import LEAST_HISTORY
from pytest_agentbench.store.fingerprint import HARNESS_CODE, IGNORED_FILES, PROJECT_FILES
from pytest_agentbench.store.history import Damaged, History, IndexedSuite, StoredCell
from pytest_agentbench.store.records import HISTORY_ROLES, ArmInfo, ControlHistory, Inventory


def control_history(
    history: History, plan: SuitePlan, root: Path, copied: Collection[tuple[str, float]] = ()
) -> ControlHistory:
    """`copied` are the control's cells that this run has reused, each as its task and its start."""
    suite, control = plan.info, plan.info.arms[0]
    results: dict[str, dict[float, StoredCell]] = defaultdict(dict)
    any_version: set[tuple[str, float]] = set(copied)
    shared: set[str] = set()
    for indexed in history.suites(suite.name):
        names = [
            name
            for name, each in indexed.arms.items()
            if name == control.name or (each and each == control.identity)
        ]
        if not names:
            continue
        with suppress(Damaged):
            old, cells = history.read(indexed, names)
            if reuse.is_same_comparison(old, suite) or not reuse.is_history(old):
                continue
            cells = [cell for cell in cells if cell.role in HISTORY_ROLES and cell.status != "measured"]
            any_version.update((cell.key.task, cell.started) for cell in cells)
            tasks = {cell.key.task for cell in cells} & suite.tasks.keys()
            same = {
                task
                for task in tasks
                if not reuse.task_changes(old.tasks[task], suite.tasks[task], control)[0]
            }
            cells = [cell for cell in cells if cell.key.task in same and not cell.is_stale(old)]
            if len(suite.arms) > 1 and any(cell.key.task not in results for cell in cells):
                before = next(arm for arm in old.arms if arm.name == cells[0].key.arm)
                shared.update(_shared_changes(history, indexed, before, plan))
                files = reuse.Reuse(history, plan, root).changed_files(control.name, cells)
                shared.update(name for name in files if name.startswith(("file /", "file ~")))
            for cell in cells:
                results[cell.key.task].setdefault(cell.started, cell)
        if all(
            len(results.get(task, ())) >= 2 * WINDOW for task, info in suite.tasks.items() if info.checked
        ):
            break
    latest = {
        task: [own[started] for started in sorted(own, reverse=True) if (task, started) not in copied][
            :WINDOW
        ]
        for task, own in results.items()
    }
    oldest = time.time() - plan.reuse.max_age.total_seconds()
    current = reuse.versions_served(cell for own in results.values() for cell in own.values())

    def marks(cells: list[StoredCell]) -> str:
        recent = (each for each in cells if each.started >= oldest)
        return "".join(
            "01"[each.status == "passed"]
            for each in recent
            if all(name in current[asked] for asked, name in each.served)
        )

    return ControlHistory(
        totals={
            task: (sum(each.status == "passed" for each in own), len(own))
            for task, own in latest.items()
            if own
        },
        window={task: found for task, own in latest.items() if (found := marks(own))},
        exists=max(Counter(task for task, _ in any_version).values(), default=0) >= LEAST_HISTORY,
        shared_changes=tuple(sorted(shared, key=lambda name: (name.startswith("file "), name))),
    )


def _shared_changes(
    history: History, indexed: IndexedSuite, before: ArmInfo, plan: SuitePlan
) -> Iterator[str]:
    """Yields what the control shares with another arm, and is not known to be as it was in that run."""
    control, *others = plan.info.arms
    yield from (
        f"the service at {host}, which may have changed"
        for host in control.services
        if any(host in arm.services for arm in others)
    )
    # A control at a `ref` has that commit's files, whatever the other arms have.
    own = (PROJECT_FILES, IGNORED_FILES) if control.name in plan.roots else ()
    kinds = [
        kind for kind in control.inputs if kind not in own and control.inputs[kind] != before.inputs.get(kind)
    ]
    known = history.inventories(indexed) if kinds else {}
    for kind in kinds:
        if (then := known.get(before.inputs.get(kind, ""))) is None:
            yield from [f"the {kind}, which that run did not record"] * (kind != HARNESS_CODE)
            continue
        now = plan.inventories[control.inputs[kind]]
        theirs = [plan.inventories[arm.inputs[kind]] for arm in others if kind in arm.inputs]
        for name in {name for name, _ in now.items() ^ then.items()}:
            if any(each.get(name) == now.get(name) for each in theirs):
                yield name + _versions(name, then, now)


def _versions(name: str, then: Inventory, now: Mapping[str, str]) -> str:
    before, after = (each.get(name, "none").partition(" ")[0] for each in (then, now))
    return f" ({before} to {after})" if name.startswith("package ") and before != after else ""
