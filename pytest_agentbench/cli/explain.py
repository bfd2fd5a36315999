"""`agentbench explain`: failures by kind, differences in behaviour, and flagged work."""

from __future__ import annotations

import argparse
from pathlib import Path

from pytest_agentbench.analysis.findings import build_findings
from pytest_agentbench.errors import UserError, suggest
from pytest_agentbench.gc_pause import gc_paused
from pytest_agentbench.importers.sources import as_baseline_of, read_source, recorded_baseline
from pytest_agentbench.report.terminal import explanation_lines, print_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", type=Path, nargs="+", metavar="RUN", help="a run's folder, a table, or logs"
    )
    parser.add_argument("--arm", help="only this arm")
    parser.add_argument("--baseline", type=Path, metavar="SOURCE", help="an earlier run to compare against")


@gc_paused()
def run(options: argparse.Namespace) -> int:
    results = read_source(*options.source)
    arms = dict.fromkeys(arm.name for suite in results.suites.values() for arm in suite.arms)
    if options.arm and options.arm not in arms:
        raise UserError(f"--arm: unknown arm '{options.arm}'. {suggest(options.arm, arms)}")
    baseline = read_source(options.baseline) if options.baseline else recorded_baseline(results)
    findings = build_findings(results, baseline and as_baseline_of(baseline, results))
    print_lines(explanation_lines(findings, options.arm, results.folder))
    return 0
