"""Each arm's patches, as the predictions file that SWE-bench's own harness takes."""

from __future__ import annotations

import json
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from pytest_agentbench.report.files import drafted
from pytest_agentbench.store.evidence import PATCH, is_plain_file
from pytest_agentbench.store.records import NOT_STORED
from pytest_agentbench.store.results import Results
from pytest_agentbench.text import slug


class Written(NamedTuple):
    lengths: dict[Path, int]
    altered: list[str]
    """The cells whose patch has bytes that JSON cannot hold, or may lack a file."""


def write_predictions(results: Results, folder: Path) -> Written:
    """One file for each arm and trial, since the harness takes one patch an instance."""
    lines: dict[Path, list[str]] = defaultdict(list)
    altered = []
    for cell in sorted(results.cells, key=lambda cell: cell.key):
        key, evidence = cell.key, results.evidence(cell)
        if cell.outcome.status.final and evidence and is_plain_file(evidence / PATCH):
            stored = (evidence / PATCH).read_bytes()
            patch = stored.decode(errors="replace")
            if patch.encode() != stored or NOT_STORED in cell.outcome.labels:
                altered.append(str(key))
            prefix = f"{slug(key.suite)}-" if len(results.suites) > 1 else ""
            lines[folder / f"{prefix}{slug(key.arm)}-{key.trial}.jsonl"].append(
                json.dumps({"instance_id": key.task, "model_name_or_path": key.arm, "model_patch": patch})
                + "\n"
            )
    for path, own in lines.items():
        folder.mkdir(parents=True, exist_ok=True)
        with drafted(path) as draft:
            draft.write_text("".join(own))
    return Written({path: len(own) for path, own in lines.items()}, altered)
