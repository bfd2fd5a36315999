"""`agentbench compare`: each arm of a new run against the same arm of an old one."""

from __future__ import annotations

import argparse
from pathlib import Path

from pytest_agentbench.cli.report import add_report_options, report
from pytest_agentbench.errors import UserError
from pytest_agentbench.importers.sources import as_baseline_of, read_source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", type=Path, help="the earlier run, table or log, which gates call 'baseline'")
    parser.add_argument("new", type=Path, help="the later run, table or log")
    add_report_options(parser)


def run(options: argparse.Namespace) -> int:
    new = read_source(options.new, needs_control=not options.arms)
    old = as_baseline_of(read_source(options.old), new)
    if not {cell.key[:2] for cell in old.cells} & {cell.key[:2] for cell in new.cells}:
        suites = f"The old one has {', '.join(old.suites)}; the new one has {', '.join(new.suites)}."
        raise UserError(f"the two runs share no task. {suites} Name two runs of one suite.")
    return report(new, old, options, [options.old, options.new])
