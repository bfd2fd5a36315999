"""A run as one archive to publish. The same run always gives the same bytes."""

from __future__ import annotations

import csv
import gzip
import hashlib
import io
import json
import tarfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from pytest_agentbench.analysis.findings import Findings, build_findings
from pytest_agentbench.analysis.usage import all_figures
from pytest_agentbench.report.files import drafted, report_files
from pytest_agentbench.report.json import cell_rows, plain
from pytest_agentbench.store import evidence
from pytest_agentbench.store.evidence import is_plain_file
from pytest_agentbench.store.recordings import INDEX, index_of
from pytest_agentbench.store.records import FORMAT, Status
from pytest_agentbench.store.results import CellResult, Results
from pytest_agentbench.text import printable, slug

_LOGS = (evidence.TRANSCRIPT, evidence.DIFF, evidence.CHECKS, evidence.EXCHANGES, evidence.REQUEST_IDS)
_MEANS = ("score", "cost", "tokens", "seconds", "requests")
_PLAN = ("arms", "tasks", "gates", "compare", "settled_after", "schedule", "models", "jail", "note")

Record = Mapping[str, object]


def write_archive(
    results: Results,
    baseline: Results | None,
    path: Path,
    *,
    with_evidence: bool,
    with_recording: bool = False,
) -> None:
    recorded, folder = index_of(results), results.folder
    results = _publishable(results, with_evidence)
    findings = build_findings(results, baseline)
    top = slug(results.run.id or "run")
    sums: dict[str, str] = {}
    with (
        drafted(path) as draft,
        draft.open("wb") as file,
        gzip.GzipFile(filename="", fileobj=file, mode="wb", mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w") as archive,
    ):

        def add(name: str, content: io.BufferedIOBase) -> None:
            sums[name] = hashlib.file_digest(content, "sha256").hexdigest()
            member = tarfile.TarInfo(f"{top}/{name}")
            member.size = content.seek(0, io.SEEK_END)
            content.seek(0)
            archive.addfile(member, content)

        earlier = baseline and _publishable(baseline, with_evidence=False)
        for name, chunks in (*report_files(results, findings, earlier), *_data_files(results, findings)):
            add(name, _encoded(chunks))
        for name, log in _logs(results):
            with log.open("rb") as content:
                add(name, content)
        if with_recording and folder:
            add(INDEX, _encoded([recorded.model_dump_json()]))
            for cell in (cell for cell in recorded.cells if is_plain_file(folder / cell.file)):
                with (folder / cell.file).open("rb") as content:
                    add(cell.file, content)
        manifest = {
            "format": FORMAT,
            "run": plain(results.run),
            "evidence": with_evidence,
            "files": dict(sums),
        }
        add("manifest.json", _encoded(_json(manifest)))
        add("SHA256SUMS", _encoded(f"{digest}  {name}\n" for name, digest in sorted(sums.items())))


def csv_text(records: Iterable[Record]) -> str:
    """A spreadsheet shows every text in it as text, and runs none as a formula."""
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    for index, record in enumerate(records):
        if index == 0:
            writer.writerow(record)
        writer.writerow(map(_inert, record.values()))
    return output.getvalue()


def _inert(value: object) -> object:
    if not isinstance(value, str | tuple):
        return value
    shown = printable(value if isinstance(value, str) else " ".join(value))
    return f"'{shown}" if shown.lstrip().startswith(("=", "+", "-", "@")) or shown.startswith("\t") else shown


def _publishable(results: Results, with_evidence: bool) -> Results:
    """Drops the host's paths and, unless asked, every excerpt of a log."""
    run = results.run
    baseline, reuse, replay = (path and Path(path).name for path in (run.baseline, run.reuse, run.replay_of))
    suites = {
        name: replace(suite, schedule=replace(suite.schedule, warnings=())) if suite.schedule else suite
        for name, suite in results.suites.items()
    }
    results = replace(
        results, run=replace(run, baseline=baseline, reuse=reuse, replay_of=replay), suites=suites
    )
    if with_evidence:
        return results
    return replace(results, folder=None, cells=[_without_logs(cell) for cell in results.cells])


def _without_logs(cell: CellResult) -> CellResult:
    checks = tuple(replace(check, detail="") for check in cell.outcome.checks)
    conduct = cell.outcome.conduct and replace(cell.outcome.conduct, flags=())
    outcome = replace(cell.outcome, detail="", checks=checks, conduct=conduct, changed=(), put_back=())
    return replace(cell, outcome=outcome)


def _data_files(results: Results, findings: Findings) -> Iterator[tuple[str, Iterable[str]]]:
    suites = results.suites
    yield "cells.csv", [csv_text(cell_rows(results))]
    yield "tasks.csv", [csv_text(_task_records(results))]
    yield "arms.csv", [csv_text(_arm_records(findings))]
    plan = {name: plain({key: getattr(suite, key) for key in _PLAN}) for name, suite in suites.items()}
    order = [list(cell.key) for cell in results.cells]
    yield "plan.json", _json({"format": FORMAT, "seed": results.run.seed, "suites": plan, "cells": order})
    yield (
        "prices.json",
        _json({"format": FORMAT, "suites": {name: plain(each.models) for name, each in suites.items()}}),
    )


def _task_records(results: Results) -> Iterator[Record]:
    cells = defaultdict(list)
    for cell in results.cells:
        cells[cell.key[:3]].append(cell)
    for (suite, task, arm), trials in sorted(cells.items()):
        info = results.suites[suite].tasks.get(task)
        statuses = Counter(cell.outcome.status for cell in trials)
        known = [all_figures(cell) for cell in trials if cell.outcome.status.final]
        values = {
            metric: [each[metric] for each in known if metric in each] for metric in ("pass_rate", *_MEANS)
        }
        yield {
            "suite": suite,
            "task": task,
            "arm": arm,
            "tags": " ".join(info.tags) if info else None,
            "group": info.group if info else None,
            "planned": len(trials),
            **{status.value: statuses[status] for status in Status},
            **{metric: sum(each) / len(each) if each else None for metric, each in values.items()},
        }


def _arm_records(findings: Findings) -> Iterator[Record]:
    for suite, found in findings.suites.items():
        for name, arm in found.arms.items():
            yield {
                "suite": suite,
                "arm": name,
                "planned": arm.planned,
                **{status.value: getattr(arm, status.value) for status in Status},
                "pass_rate": arm.pass_rate and arm.pass_rate.value,
                "pass_rate_low": arm.pass_rate and arm.pass_rate.low,
                "pass_rate_high": arm.pass_rate and arm.pass_rate.high,
                **{metric: arm.figures[metric].mean if metric in arm.figures else None for metric in _MEANS},
                "total_cost": arm.spending.cost_usd,
                "cost_per_pass": arm.cost_per_pass,
            }


def _logs(results: Results) -> Iterator[tuple[str, Path]]:
    for cell in results.cells:
        if results.folder and (folder := results.evidence(cell)):
            for path in filter(is_plain_file, (folder / name for name in _LOGS)):
                yield path.relative_to(results.folder).as_posix(), path


def _json(data: object) -> list[str]:
    return [json.dumps(data, indent=1), "\n"]


def _encoded(chunks: Iterable[str]) -> io.BytesIO:
    return io.BytesIO("".join(chunks).encode("utf-8", "backslashreplace"))
