"""`agentbench export`: a checksummed archive that is safe to publish, or SWE-bench predictions."""

from __future__ import annotations

import argparse
import hashlib
from pathlib import Path

from pytest_agentbench.errors import UserError, shown_path
from pytest_agentbench.importers.sources import recorded_baseline
from pytest_agentbench.report.archive import write_archive
from pytest_agentbench.report.predictions import write_predictions
from pytest_agentbench.store.results import Results, read_results
from pytest_agentbench.text import count, for_terminal, listed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN", help="a run's folder")
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: export.tar.gz in the run's folder")
    parser.add_argument(
        "--evidence",
        action="store_true",
        help="add transcripts, diffs, check logs and requests; read them first",
    )
    parser.add_argument(
        "--recording",
        action="store_true",
        help="add whole requests and replies, for --replay; read them first",
    )
    parser.add_argument(
        "--predictions",
        action="store_true",
        help="write the patches for SWE-bench's harness instead, into the folder --out (default: RUN/predictions)",
    )


def run(options: argparse.Namespace) -> int:
    results = read_results(options.folder)
    if options.predictions:
        return _export_predictions(results, options.out or options.folder / "predictions")
    path: Path = options.out or options.folder
    if path.is_dir() or not path.suffix:
        path /= "export.tar.gz"
    if not path.name.endswith((".tar.gz", ".tgz")):
        raise UserError("the archive is a gzipped tar file. Give --out a name that ends in .tar.gz.", path)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_archive(
        results,
        recorded_baseline(results),
        path,
        with_evidence=options.evidence,
        with_recording=options.recording,
    )
    with path.open("rb") as file:
        print(f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {shown_path(path)}")
    return 0


def _export_predictions(results: Results, folder: Path) -> int:
    if folder.is_file() or (folder.suffix in (".json", ".jsonl") and not folder.is_dir()):
        raise UserError("each arm and trial gets a file of its own. Give --out a folder.", folder)
    written, altered = write_predictions(results, folder)
    if not written:
        raise UserError(
            "no cell of this run left a patch. SWE-bench's tasks do, once they have run.", results.folder
        )
    for path, length in written.items():
        print(for_terminal(f"{shown_path(path)}: {count(length, 'prediction')}"))
    if altered:
        problem = (
            "Bytes that are not UTF-8 were replaced, or a file was not stored,"
            " so the official harness may grade these otherwise"
        )
        print(for_terminal(f"{problem}: {listed(altered)}."))
    return 0
