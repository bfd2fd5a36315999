"""The rows of a Parquet file, as JSON would hold them."""

from __future__ import annotations

import importlib
import json
from collections.abc import Iterable
from pathlib import Path

from pytest_agentbench.errors import UserError
from pytest_agentbench.suite.textfile import MEGABYTE


def parquet_rows(path: Path, most_bytes: int) -> Iterable[tuple[int, object]]:
    """Each with its number, from 1."""
    try:
        arrow, parquet = map(importlib.import_module, ("pyarrow", "pyarrow.parquet"))
    except ImportError:
        raise UserError("Parquet needs its library. Run: pip install pyarrow", path) from None
    rows: list[object] = []
    size = 0
    try:
        with parquet.ParquetFile(path) as file:
            for batch in file.iter_batches(batch_size=256, use_threads=False):
                if (size := size + batch.nbytes) > most_bytes:
                    raise UserError(
                        f"its rows are over the limit of {most_bytes // MEGABYTE} MB. Split it.", path
                    )
                rows += json.loads(json.dumps(batch.to_pylist(), default=str))
    except (arrow.ArrowException, OSError) as error:
        fix = "Download it again. A clone without Git LFS holds only a pointer to it."
        raise UserError(f"this is not a whole Parquet file ({str(error).rstrip('.')}). {fix}", path) from None
    return enumerate(rows, 1)
