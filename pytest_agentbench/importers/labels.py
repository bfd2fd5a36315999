"""People's labels for a run's cells: the blind sample that they fill in, and the file that comes back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from random import Random

from pytest_agentbench.errors import UserError, suggest
from pytest_agentbench.importers.tables import RowReader, plain_name
from pytest_agentbench.store.hashing import digest
from pytest_agentbench.store.records import CellKey, Status
from pytest_agentbench.store.results import CellResult, Results
from pytest_agentbench.suite.rows import Row, read_rows
from pytest_agentbench.text import clip, listed

_COLUMNS = ("sample", "suite", "task", "arm", "trial", "passed")
_NO_KEY = {"task": "-", "arm": "-"}


def graded_cells(results: Results) -> list[CellResult]:
    return [cell for cell in results.cells if cell.outcome.status in (Status.PASSED, Status.FAILED)]


def sample_id(results: Results, key: CellKey) -> str:
    """It tells nothing of the arm. The letter keeps a spreadsheet from reading it as a number."""
    return "s" + digest([results.run.id, *key])[:12]


def draw_sample(results: Results, size: int, seed: int) -> list[CellResult]:
    """As many from each arm, in a random order. A larger sample with the same seed holds the smaller one."""
    by_arm = defaultdict(list)
    for cell in sorted(graded_cells(results), key=lambda cell: digest([seed, *cell.key])):
        by_arm[cell.key.suite, cell.key.arm].append(cell)
    sample = list(islice(filter(None, chain.from_iterable(zip_longest(*by_arm.values()))), size))
    Random(seed).shuffle(sample)
    return sample


def read_labels(path: Path, results: Results) -> tuple[dict[CellKey, bool], int]:
    """The labels, and how many rows have none yet."""
    rows = read_rows(path, expect=_COLUMNS)
    present = dict.fromkeys(name for row in rows for name in row.values)
    if "passed" not in present or not ("sample" in present or {"task", "arm"} <= present.keys()):
        found = listed([clip(name, 40) for name in present], 12) or "no rows"
        needed = "task, arm, trial and passed, or sample and passed"
        raise UserError(f"labels need the columns {needed} (found: {found}).", path)
    finder = _CellFinder(results, by_sample="sample" in present and "arm" not in present)
    labels: dict[CellKey, bool] = {}
    lines: dict[CellKey, int] = {}
    blank = 0
    for row in rows:
        values = {name: row.values[name] for name in _COLUMNS if name in row.values}
        filled = {"passed": "", **values, **(_NO_KEY if finder.by_sample else {})}
        reader = RowReader(Row(row.line, filled), path)
        stated = reader.cell("", 0)
        key = finder.find(stated.key, values, reader)
        if stated.outcome.status not in (Status.PASSED, Status.FAILED):
            blank += 1
            continue
        passed = stated.outcome.status is Status.PASSED
        if labels.setdefault(key, passed) != passed:
            reader.reject(f"this cell has the opposite label on line {lines[key]}. Settle on one.")
        lines.setdefault(key, row.line)
    if not labels:
        raise UserError("no row has a label. Write 1 or 0, or yes or no, under 'passed'.", path)
    return labels, blank


class _CellFinder:
    def __init__(self, results: Results, *, by_sample: bool) -> None:
        self.by_sample = by_sample
        self._keys = [cell.key for cell in results.cells]
        self._repeats = any(key.trial > 1 for key in self._keys)
        self._samples = {sample_id(results, key): key for key in self._keys} if by_sample else {}
        self._named: dict[tuple[str, str, int], list[CellKey]] = defaultdict(list)
        for key in self._keys:
            self._named[plain_name(key.task), plain_name(key.arm), key.trial].append(key)

    def find(self, stated: CellKey, values: dict[str, object], reader: RowReader) -> CellKey:
        if self.by_sample:
            name = str(values.get("sample")).strip().lower()
            return self._samples.get(name) or reader.reject(
                f"the sample '{clip(name, 40)}' is not of this run. Name the run that it was drawn from."
            )
        if self._repeats and "trial" not in values:
            reader.reject("the run has several trials, and this row names none. Add the column 'trial'.")
        named: Sequence[CellKey] = self._named.get(stated[1:], ())
        found = [key for key in named if stated.suite in ("", key.suite)]
        if len(found) > 1:
            reader.reject(f"several suites have the cell {stated}. Add the column 'suite'.")
        if not found:
            hint = (
                suggest(str(stated), map(str, self._keys[:5000])) if stated.trial else "Number trials from 1."
            )
            reader.reject(f"the run has no cell {stated}{f' in {stated.suite}' * bool(stated.suite)}. {hint}")
        return found[0]
