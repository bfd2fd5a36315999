"""`agentbench report`: the reports from a run, or from another harness's table or logs."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

from pytest_agentbench.analysis.findings import build_findings
from pytest_agentbench.errors import INCONCLUSIVE
from pytest_agentbench.gc_pause import gc_paused
from pytest_agentbench.importers.sources import (
    as_baseline_of,
    read_source,
    recorded_baseline,
    with_arms,
    with_gates,
)
from pytest_agentbench.report.files import refuse_to_overwrite, write_reports
from pytest_agentbench.report.terminal import pointer_lines, print_lines, summary_lines
from pytest_agentbench.store.results import Results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        type=Path,
        nargs="+",
        help="a run's folder; a table with task, arm, trial and passed; or logs of Inspect, Harbor or promptfoo",
    )
    parser.add_argument("--baseline", type=Path, metavar="SOURCE", help="an earlier run to compare against")
    add_report_options(parser)


def add_report_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="DIR", help="write the reports here, besides the summary")
    parser.add_argument("--arms", metavar="A,B", help="only these arms; the first is the control")
    parser.add_argument(
        "--gate", action="append", default=[], metavar="EXPR", help="add a gate; may be repeated"
    )


@gc_paused()
def run(options: argparse.Namespace) -> int:
    results = read_source(*options.source, needs_control=not options.arms)
    baseline = read_source(options.baseline) if options.baseline else recorded_baseline(results)
    return report(results, baseline, options, [*options.source, options.baseline])


def report(
    results: Results, baseline: Results | None, options: argparse.Namespace, sources: list[Path | None]
) -> int:
    """Only gates decide the exit code: without one, writing the report is success."""
    if options.out:
        refuse_to_overwrite(filter(None, sources), options.out)
    if names := [name.strip() for name in (options.arms or "").split(",") if name.strip()]:
        results = with_arms(results, names)
    results = with_gates(results, options.gate, has_baseline=baseline is not None)
    baseline = baseline and as_baseline_of(baseline, results)
    findings = build_findings(results, baseline)
    print_lines(summary_lines(findings))
    if options.out:
        write_reports(results, findings, options.out, baseline)
        print_lines(pointer_lines(options.out))
    gated = {name: suite for name, suite in findings.suites.items() if results.suites[name].gates}
    if results.run.shard:  # It answers none, and that must not read as a pass.
        return INCONCLUSIVE if gated else 0
    return replace(findings, suites=gated).exit_code
