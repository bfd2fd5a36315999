"""`agentbench runs`: one line for each run."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_agentbench.analysis import figures
from pytest_agentbench.report.run_summary import RunSummary, summarize
from pytest_agentbench.report.terminal import Line, aligned, print_lines
from pytest_agentbench.store.folder import RUNS
from pytest_agentbench.store.runs import runs_in
from pytest_agentbench.text import id_text, listed


def add_folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", nargs="?", type=Path, default=RUNS, metavar="DIR", help=f"a folder of runs; default: {RUNS}"
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder(parser)
    parser.add_argument("--json", action="store_true", help="print a list for programs")


def run(options: argparse.Namespace) -> int:
    none_yet = options.folder == RUNS and not RUNS.exists()
    summaries = [] if none_yet else [summarize(run) for run in runs_in(options.folder)]
    if options.json:
        print(json.dumps(list(map(_record, summaries)), indent=2))
    else:
        print_lines(
            list(listing(summaries)) if summaries else [(f"There is no run in {options.folder}.", "")]
        )
    return 0


def listing(summaries: Sequence[RunSummary]) -> Iterator[Line]:
    rows = [["run", "started", "commit", "arms", "cost", "verdict"]]
    for each in summaries:
        info = each.run.info
        commit, arms = (info.git_commit or "")[:7], listed(each.arms, 3)
        texts = (each.run.name, figures.moment(info.started), commit, arms, each.cost, each.verdict)
        rows.append([id_text(text) for text in texts])
    tones = ["bold", *(each.tone for each in summaries)]
    return zip(aligned(rows, 0, 10**6), tones, strict=True)  # A run is one line, for `grep`.


def _record(summary: RunSummary) -> dict[str, object]:
    info, findings = summary.run.info, summary.findings
    return {
        "folder": str(summary.run.folder),
        "id": info.id,
        "started": info.started,
        "git_commit": info.git_commit,
        "going": summary.going,
        "suites": summary.suites,
        "arms": summary.arms,
        "verdict": summary.verdict,
        "exit_code": findings and findings.exit_code,
        "cost_usd": summary.cost_usd,
        "synthetic": summary.synthetic,
    }
