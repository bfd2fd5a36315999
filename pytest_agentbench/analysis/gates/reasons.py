"""Says why a gate holds or not, with each figure written as the verdicts write it."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from pytest_agentbench.analysis import figures
from pytest_agentbench.analysis.gates.expressions import Expressions
from pytest_agentbench.analysis.gates.tree import Arithmetic, End, Gate, Reference, is_paired
from pytest_agentbench.analysis.gates.values import GateValue, sign_of
from pytest_agentbench.analysis.metrics import metric_named
from pytest_agentbench.text import count, listed

_WORDS = {-1: "under", 0: "exactly", 1: "over"}
_Format = Callable[[float], str]


def reason_for(gate: Gate, sides: Expressions, left: GateValue, right: GateValue, *, undecided: bool) -> str:
    if isinstance(gate.left, Reference) and sides.is_broken_tasks(gate.left):
        broken = sides.broken_tasks(gate.left)[0]
        said = f"{count(len(broken), 'task') if broken else 'no task'} broke under {gate.left.owner}"
        said += f": {listed(broken)}" * bool(broken)
        return f"{said}, but {_doubt(gate, sides, left, str)}." if undecided else f"{said}."
    subject, written, unit = _subject(gate)
    sign = sign_of(left.value, right.value)
    shown, bar = _told_apart(left.value, right.value, written)
    if isinstance(gate.left, End):
        low, high = (written(end.value) for end in sides.interval(gate.left.inner))
        estimate = written(sides.value(gate.left.inner).value)
        said = f"{subject} is {estimate}{unit} ({low} to {high}). The {gate.left.side} end is {_WORDS[sign]} {bar}"
    elif sign:
        said = f"{subject} is {shown}{unit}, which is {_WORDS[sign]} {bar}"
    else:
        said = f"{subject} is exactly {bar}{unit}"
    return f"{said}, but {_doubt(gate, sides, left, written)}." if undecided else f"{said}."


def _subject(gate: Gate) -> tuple[str, _Format, str]:
    """Returns what the left side is, how its numbers are written, and their unit."""
    match gate.left.inner if isinstance(gate.left, End) else gate.left:
        case Reference(metric) as only:
            rank = f"p{only.percentile} " * bool(only.percentile)
            return (
                f"the {rank}{metric_named(metric).label} of {only.owner}",
                partial(figures.figure, metric),
                "",
            )
        case Arithmetic(sign, Reference(metric) as ours, Reference() as theirs) as both if is_paired(both):
            known = metric_named(metric)
            subject = f"the {known.label} of {ours.owner} against {theirs.owner}"
            if sign == "-" and known.amount:
                return (
                    subject,
                    lambda value: f"{'-' if value < 0 else '+'}{figures.figure(metric, abs(value))}",
                    "",
                )
            return subject, partial(figures.change, metric), " points" * (known.unit == "share")
    owners = " and ".join(dict.fromkeys(each.owner for each in gate.references))
    return f"for {owners}, the left side", figures.number, ""


def _told_apart(value: float, bar: float, written: _Format) -> tuple[str, str]:
    """Returns both with enough digits that a near miss does not read as a hit."""
    for digits in range(4, 13):
        if not sign_of(value, bar) or written(value) != written(bar):
            break
        written = partial(figures.number, digits=digits)
    return written(value), written(bar) if bar else "0"


def _doubt(gate: Gate, sides: Expressions, left: GateValue, written: _Format) -> str:
    if counted := list(filter(sides.is_broken_tasks, gate.references)):
        tasks = [task for each in counted for task in sides.broken_tasks(each)[1]]
        return f"cells with no result could still show these to be broken: {listed(tasks)}"
    owners = {each.owner: each for each in gate.references}
    missing = sum(int((~sides.cells.columns(each).done).sum()) for each in owners.values())
    cells = count(missing, "cell") + " with no result" if missing else "cells that lack the figure"
    if left.least == left.most or not math.isfinite(left.most - left.least):
        return f"{cells} could change that"
    return f"{cells} could make it anything from {written(left.least)} to {written(left.most)}"
