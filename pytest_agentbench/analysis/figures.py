"""How numbers are written, in every report alike."""

from __future__ import annotations

import math

from pytest_agentbench.analysis.metrics import metric_named

UNKNOWN = "unknown"


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{100 * share:.1f}%"


def number(value: float | None, digits: int = 3) -> str:
    """About `digits` significant digits, with no exponent at everyday sizes."""
    if value is None:
        return UNKNOWN
    if value == 0:
        return "0"
    if not 1e-7 < abs(value) < 1e12:
        return f"{value:.{digits}g}"
    written = f"{value:,.{max(digits - 1 - math.floor(math.log10(abs(value))), 0)}f}"
    return written.rstrip("0").rstrip(".") if "." in written else written


def dollars(usd: float | None) -> str:
    if usd is None:
        return UNKNOWN
    if usd == 0 or usd >= 1:
        return f"${usd:,.2f}"
    whole, _, cents = number(usd).partition(".")
    return f"${whole}.{cents:0<2}" if cents else f"${whole}"


def figure(metric: str, value: float | None) -> str:
    match metric_named(metric).unit:
        case "share":
            return percent(value)
        case "usd":
            return dollars(value)
        case "seconds" if value is not None:
            return f"{number(value)} s"
    return number(value)


def change(metric: str, value: float) -> str:
    """A ratio for an amount; else a signed difference, in points for a share."""
    known = metric_named(metric)
    if known.amount:
        return f"{value:.2f}x" if 0.1 <= value < 100 else f"{number(value, 2)}x"
    if known.unit == "share":
        return f"{100 * value:+z.1f}"
    return f"{'+' if value >= 0 else ''}{number(value)}"


def gap(metric: str, value: float) -> str:
    """The size of a difference, with its unit."""
    return f"{100 * abs(value):.1f} points" if metric_named(metric).unit == "share" else number(abs(value))


def p_value(p: float) -> str:
    return "p<0.0001" if p < 1e-4 else f"p={number(p, 2)}"


def moment(started: str) -> str:
    """A run's start, to the minute."""
    return started and f"{started[:16].replace('T', ' ')} UTC"


def spending(usd: float, budget: float | None) -> str:
    """Of a run that is going, whose open requests count at their reservations."""
    return f"{dollars(usd)}{'' if budget is None else f' of {dollars(budget)}'} spent or reserved"
