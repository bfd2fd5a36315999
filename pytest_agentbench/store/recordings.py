"""Which recording answers which cell of a replay: those of a run's folder, or of its export."""

from __future__ import annotations

import io
import shutil
import tarfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import BaseModel, ValidationError

from pytest_agentbench.errors import UserError
from pytest_agentbench.llm.json_values import Object, load
from pytest_agentbench.store.evidence import JOURNAL, RECORDING, evidence_path, is_plain_file
from pytest_agentbench.store.records import COUNTED_ROLES, CellKey
from pytest_agentbench.store.results import Results, read_results

INDEX = "recordings.json"
RECORDING_FORMAT = 3
"""The version of a recording's lines and of its index."""
LARGEST_FILE = 256 * 2**20
_LARGEST_ARCHIVE = 8 * 2**30
_LARGEST_INDEX = 256 * 2**20


class RecordedCell(BaseModel):
    key: CellKey
    attempt: int
    fingerprint: str
    """Of its arm."""

    @property
    def file(self) -> str:
        return str(evidence_path(self.key, self.attempt) / RECORDING)


class Index(BaseModel):
    format: int = RECORDING_FORMAT
    cells: list[RecordedCell]


def index_of(results: Results) -> Index:
    hashes = {(name, arm.name): arm.hash for name, suite in results.suites.items() for arm in suite.arms}
    cells = [
        RecordedCell(
            key=cell.key, attempt=cell.attempt, fingerprint=hashes.get((cell.key.suite, cell.key.arm), "")
        )
        for cell in results.cells
        if cell.attempt and cell.role in COUNTED_ROLES
    ]
    return Index(cells=cells)


class Recordings:
    def __init__(self, source: Path, scratch: Path) -> None:
        if (source / JOURNAL).is_file():
            self._folder, index = source, index_of(read_results(source))
        else:
            self._folder = _unpacked(source, scratch / "replay") if source.is_file() else source
            index = _read_index(self._folder / INDEX, source)
        if not any(is_plain_file(self._folder / cell.file) for cell in index.cells):
            raise UserError(
                "this run recorded no model's reply, so there is nothing to replay. Run it again.", source
            )
        self._cells: dict[tuple[str, str], dict[str, list[RecordedCell]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for cell in sorted(index.cells, key=lambda cell: cell.key.trial):
            self._cells[cell.key[:2]][cell.key.arm].append(cell)

    def trials(self) -> dict[str, int]:
        """By suite, as many as every task has under every arm."""
        fewest: dict[str, int] = {}
        for (suite, _), arms in self._cells.items():
            fewest[suite] = min(*map(len, arms.values()), fewest.get(suite, _LARGEST_INDEX))
        return fewest

    def files(self, key: CellKey, fingerprint: str) -> list[Path]:
        """Those of the same task and trial: the arm's own by name, else any arm's, the same arm's first."""
        arms = self._cells.get(key[:2], {})
        chosen = (
            [arms[key.arm]]
            if key.arm in arms
            else sorted(arms.values(), key=lambda each: each[0].fingerprint != fingerprint)
        )
        return [self._folder / cells[key.trial - 1].file for cells in chosen if key.trial <= len(cells)]


def recorded_seed(file: Path) -> int | None:
    seed = next((line.get("seed") for line in recorded_lines(file)), None)
    return seed if isinstance(seed, int) else None


def recorded_lines(file: Path) -> Iterator[Object]:
    if is_plain_file(file):
        with file.open("rb") as lines:
            while lines.tell() < 2 * LARGEST_FILE and (line := lines.readline(LARGEST_FILE)):
                yield load(line) or {}


def _read_index(file: Path, source: Path) -> Index:
    if not file.is_file() or file.stat().st_size > _LARGEST_INDEX:
        raise UserError(
            "there is no recording here. Name a run's folder, or a file from `agentbench export --recording`.",
            source,
        )
    try:
        index = Index.model_validate_json(file.read_bytes())
    except ValidationError:
        raise UserError(f"its {INDEX} is damaged. Export the run again.", source) from None
    if index.format > RECORDING_FORMAT:
        raise UserError(
            f"this recording has format {index.format}, and we read up to {RECORDING_FORMAT}."
            " Upgrade pytest-agentbench.",
            source,
        )
    return index


def _unpacked(archive: Path, folder: Path) -> Path:
    try:
        with tarfile.open(archive, "r|*") as tar:
            for member, name in _wanted(tar, archive):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / name).open("wb") as file:
                    shutil.copyfileobj(tar.extractfile(member) or io.BytesIO(), file)
    except (tarfile.TarError, EOFError, OSError) as error:
        raise UserError(
            f"this is not a whole archive ({error}). Name a file from `agentbench export --recording`.",
            archive,
        ) from None
    return folder


def _wanted(members: Iterable[tarfile.TarInfo], archive: Path) -> Iterator[tuple[tarfile.TarInfo, Path]]:
    size = 0
    for member in members:
        if (size := size + member.size) > _LARGEST_ARCHIVE:
            raise UserError(f"this unpacks to over {_LARGEST_ARCHIVE >> 30} GB. Export fewer cells.", archive)
        parts = Path(member.name.lstrip("/")).parts[1:]
        if member.isfile() and parts and parts[-1] in (INDEX, RECORDING) and ".." not in parts:
            yield member, Path(*parts)
