"""`agentbench calibrate`: draws a blind sample for people to label, or holds a run's grades against their labels."""

from __future__ import annotations

import argparse
import csv
import json
from collections.abc import Iterator
from pathlib import Path

from pytest_agentbench.analysis.calibration import Agreement, Calibration, calibrate
from pytest_agentbench.checks.judge import turns_of
from pytest_agentbench.errors import UserError, shown_path
from pytest_agentbench.importers.labels import draw_sample, read_labels, sample_id
from pytest_agentbench.importers.sources import read_source
from pytest_agentbench.report.json import plain
from pytest_agentbench.store.evidence import DIFF, TRANSCRIPT, is_plain_file, read_entries
from pytest_agentbench.store.results import CellResult, Results
from pytest_agentbench.text import clip, count, for_terminal, printable

_LONGEST_CELL = 30_000  # A spreadsheet's holds 32,767 characters.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="RUN", type=Path, help="a run's folder, or a table of results")
    parser.add_argument(
        "labels", metavar="LABELS", type=Path, help="task, arm, trial and passed; or a sample, filled in"
    )
    parser.add_argument(
        "--sample", type=int, metavar="N", help="write N random cells to LABELS, as CSV, for people to label"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the sample (default: 0)")
    parser.add_argument("--json", action="store_true", help="print the figures for programs")


def run(options: argparse.Namespace) -> int:
    results = read_source(options.source)
    if options.sample is not None:
        print(for_terminal(_write_sample(results, options.labels, options.sample, options.seed)))
        return 0
    found = calibrate(results, *read_labels(options.labels, results))
    print(json.dumps(plain(found), indent=2) if options.json else for_terminal("\n".join(_lines(found))))
    return 0


def _write_sample(results: Results, path: Path, size: int, seed: int) -> str:
    if size < 1:
        raise UserError("--sample takes a number of cells, such as 100.")
    if path.exists() or path.suffix.lower() != ".csv":
        raise UserError("a sample is written to a new .csv file, so that no label is lost. Name one.", path)
    if results.folder is None or not (cells := draw_sample(results, size, seed)):
        raise UserError(
            "there is no graded work to show. Name the folder of a run with passed or failed cells."
        )
    with path.open("x", newline="", encoding="utf-8-sig") as file:  # Excel needs the mark to read UTF-8.
        rows = ([sample_id(results, cell.key), "", *_work(results, cell)] for cell in cells)
        csv.writer(file).writerows([["sample", "passed", "conversation", "changes", "rubric"], *rows])
    return (
        f"Wrote {count(len(cells), 'cell')} to {shown_path(path)}, with no arm or grade. Fill in 'passed' with"
        " 1 or 0, by the rubric where there is one. Then run this again without --sample."
    )


def _work(results: Results, cell: CellResult) -> list[str]:
    """Each text starts with a word of ours, so that no spreadsheet takes it for a formula."""
    if (folder := results.evidence(cell)) is None:
        return ["", "", ""]
    task = results.suites[cell.key.suite].tasks.get(cell.key.task)
    rubric = "\n".join(f"It must hold: {text.strip()}" for text in task.rubrics.values()) if task else ""
    turns = "\n\n".join(
        f"{speaker}: {text.strip()}" for speaker, text in turns_of(read_entries(folder / TRANSCRIPT))
    )
    diff = f"diff:\n{(folder / DIFF).read_text(errors='replace')}" if is_plain_file(folder / DIFF) else ""
    return [clip(printable(text), _LONGEST_CELL) for text in (turns, diff, rubric)]


def _lines(found: Calibration) -> Iterator[str]:
    kappa = "not defined" if found.kappa is None else f"{found.kappa:.2f}"
    yield (
        f"The grades agree with the labels on {found.agreed:,} of {count(found.labelled, 'cell')}"
        f" ({found.agreed / found.labelled:.0%}). Cohen's kappa is {kappa}.{' (synthetic)' * found.synthetic}"
    )
    yield f"{_errors(found).capitalize()}."
    for suite, arms in found.suites.items():
        yield f"\n{suite}: pass rates, corrected with 95% intervals"
        for name, arm in arms.items():
            yield f"  {name}: judged {arm.judged:.0%} of {count(arm.cells, 'cell')}, " + (
                f"corrected {rate.value:.0%} ({rate.low:.0%} to {rate.high:.0%}) by {count(arm.labelled, 'label')}"
                if (rate := arm.corrected)
                else "with no label to correct it by"
            )
            if arm.labelled:
                yield f"    {_errors(arm)}"
            if gap := arm.difference:
                value, low, high = (f"{100 * each:+.0f}" for each in (gap.value, gap.low, gap.high))
                yield f"    against {next(iter(arms))}: {value} points ({low} to {high})"
    yield "\nThe correction holds only if the labelled cells were drawn at random, as --sample draws them."
    if found.unlabelled_rows:
        yield f"Left out: {count(found.unlabelled_rows, 'row')} with no label."
    if found.ungraded:
        yield f"Left out: {count(found.ungraded, 'labelled cell')} that the run neither passed nor failed."


def _errors(found: Agreement) -> str:
    def said(number: int, rate: float | None, label: str) -> str:
        return f"{number:,} ({'none' if rate is None else f'{rate:.0%} of those'} labelled {label})"

    return (
        f"false passes: {said(found.false_passes, found.false_pass_rate, 'failed')};"
        f" false failures: {said(found.false_failures, found.false_failure_rate, 'passed')}"
    )
