"""`agentbench merge`: joins runs made on several machines into one."""

from __future__ import annotations

import argparse
from pathlib import Path

from pytest_agentbench.analysis.findings import build_findings
from pytest_agentbench.importers.sources import recorded_baseline
from pytest_agentbench.report.files import write_reports
from pytest_agentbench.report.terminal import pointer_lines, print_lines, summary_lines
from pytest_agentbench.run.merge import merge
from pytest_agentbench.store.results import read_results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", metavar="RUN", type=Path, nargs="+", help="the runs' folders")
    parser.add_argument(
        "--out", metavar="DIR", type=Path, required=True, help="a new folder for the joined run"
    )
    parser.add_argument(
        "--baseline", metavar="DIR", type=Path, help="an earlier run for gates to compare against"
    )


def run(options: argparse.Namespace) -> int:
    baseline = options.baseline and read_results(options.baseline)
    merge(options.runs, options.out)
    results = read_results(options.out)
    baseline = baseline or recorded_baseline(results)
    findings = build_findings(results, baseline)
    write_reports(results, findings, options.out, baseline)
    print_lines([*summary_lines(findings), *pointer_lines(options.out)])
    return findings.exit_code
