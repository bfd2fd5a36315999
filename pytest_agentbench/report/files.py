"""Writes every report into a folder."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_agentbench.analysis.findings import Findings
from pytest_agentbench.errors import UserError
from pytest_agentbench.report.html import html_chunks
from pytest_agentbench.report.json import render_json, result_lines
from pytest_agentbench.report.junit import junit_chunks
from pytest_agentbench.report.markdown import render_markdown
from pytest_agentbench.store.results import Results


def write_reports(
    results: Results, findings: Findings, folder: Path, baseline: Results | None = None
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, chunks in report_files(results, findings, baseline):
        with (
            drafted(folder / name) as draft,
            draft.open("w", encoding="utf-8", errors="backslashreplace") as file,
        ):
            file.writelines(chunks)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(summary, "a", encoding="utf-8") as file:
                file.write(render_markdown(findings) + "\n")
        except OSError as error:  # A container may inherit the variable without the file.
            print(f"Cannot add the report to $GITHUB_STEP_SUMMARY: {error.strerror}.", file=sys.stderr)


def report_files(
    results: Results, findings: Findings, baseline: Results | None = None
) -> Iterator[tuple[str, Iterable[str]]]:
    """Each file's name and text. The text comes in pieces, so that a large run need not be held twice."""
    yield "results.jsonl", result_lines(results)
    yield "report.json", [render_json(findings)]
    yield "report.md", [render_markdown(findings)]
    yield "junit.xml", junit_chunks(results, findings)
    yield "report.html", html_chunks(results, findings, baseline)


def refuse_to_overwrite(sources: Iterable[Path], folder: Path) -> None:
    """`results.jsonl` is a likely name for another harness's table too."""
    for source in sources:
        if source.name in ("results.jsonl", "report.json") and source.resolve().parent == folder.resolve():
            raise UserError("the reports would overwrite this file. Give --out another folder.", source)


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` only once it is whole."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
