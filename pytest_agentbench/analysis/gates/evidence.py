"""A gate can hold for want of evidence, as when both arms fail every cell. Such a gate has not passed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from pytest_agentbench.analysis.baseline import Baseline
from pytest_agentbench.analysis.columns import Table
from pytest_agentbench.analysis.confirmation import BROKEN_TASKS
from pytest_agentbench.analysis.gates.calculation import GateAnswer
from pytest_agentbench.analysis.gates.sensitivity import bound_of
from pytest_agentbench.analysis.gates.tree import Gate, Reference
from pytest_agentbench.analysis.metrics import metric_named
from pytest_agentbench.store.records import Status
from pytest_agentbench.store.results import CellResult
from pytest_agentbench.text import count, gist


def lack_of_evidence(
    gate: Gate,
    answer: GateAnswer,
    arms: Sequence[str],
    cells: Mapping[str, Sequence[CellResult]],
    table: Table,
    baseline: Baseline | None,
) -> str | None:
    """Returns why this gate, which holds, shows nothing. `arms` are those that it reads, the control first."""
    against_baseline = any(each.baseline for each in gate.references)
    compares = (
        against_baseline
        or len({each.arm for each in gate.references}) > 1
        or any(each.metric == BROKEN_TASKS for each in gate.references)
    )
    tested = arms if against_baseline or not compares else _tested_arms(gate, arms)
    for arm in tested:
        graded = [
            cell for cell in cells.get(arm, ()) if cell.outcome.status in (Status.PASSED, Status.FAILED)
        ]
        failed = [cell for cell in graded if cell.outcome.status is Status.FAILED]
        ended = [cell for cell in cells.get(arm, ()) if cell.outcome.status.final]
        if not compares:
            if ended and all(cell.outcome.reason == "agent_error" for cell in ended):
                return f"{arm} crashed in every cell, so the gate shows nothing. {commonest_error(ended)}"
        elif graded and len(failed) == len(graded):
            return f"{arm} passed no cell, so the comparison shows nothing. {commonest_error(failed)}"
        elif answer.cannot_fail and (other := _better_side(gate, arm, table, baseline)):
            problem = f"{arm} did worse than {other}, on too few cells for the gate ever to fail."
            return f"{problem} Add trials or tasks. {commonest_error(failed)}".strip()
    return None


def commonest_error(cells: Sequence[CellResult]) -> str:
    """Returns a sentence that says how most of these cells ended, or nothing if there are none."""
    endings = Counter((cell.key.arm, cell.outcome.reason, _message(cell.outcome.detail)) for cell in cells)
    for (arm, reason, message), number in endings.most_common(1):
        return f"The commonest error, in {count(number, 'cell')} of {arm}, is {reason}{': ' * bool(message)}{message}"
    return ""


def _message(detail: str) -> str:
    """A crash's first line has only its exit code, and its last the cause."""
    first, last = gist(detail), gist(detail.strip().rpartition("\n")[2])
    return first if last in first else f"{first} ... {last}"


def _tested_arms(gate: Gate, arms: Sequence[str]) -> Sequence[str]:
    """All but the control, unless the gate asks that the control be the better one."""
    if (bound := bound_of(gate)) and len(gate.references) == 2 and len(arms) == 2:
        higher, lower = gate.references if bound.at_least else reversed(gate.references)
        if higher.metric in ("pass_rate", "score") and not metric_named(lower.metric).amount:
            return [str(higher.arm)]
    return arms[1:] or arms


def _better_side(gate: Gate, arm: str, table: Table, baseline: Baseline | None) -> str | None:
    def mean(reference: Reference) -> float:
        source = baseline.table if reference.baseline and baseline else table
        source = source.on_tasks(table.select(reference.selector)) if reference.selector else source
        cells = source.arms[reference.arm or arm]
        return source.mean(cells.tasks, cells.values(reference.metric))

    ours = [each for each in gate.references if not each.baseline and each.arm in (arm, None)]
    for other in gate.references:
        if ours and other not in ours and mean(ours[0]) < mean(other) - 1e-9:
            return "its baseline" if other.baseline else other.arm
    return None
