import csv
import hashlib
import io
import shutil
import tarfile

import pytest

from pytest_agentbench.cli import main
from pytest_agentbench.store.records import RunInfo
from tests.support.results import results_of, save_run, with_outcomes

TABLES = ("cells.csv", "tasks.csv", "arms.csv")


@pytest.fixture
def run(tmp_path):
    info = RunInfo(id="june", baseline="/home/ada/runs/may")
    results = results_of({"A": "PF FF", "=cmd()\x00": "PP PE"}, run=info)
    results = with_outcomes(results, lambda cell: {"detail": "a raw log"})
    return save_run(results, tmp_path / "run", lambda cell: "a raw log")


def export(run, *options):
    assert main(["export", str(run), *options]) == 0
    with tarfile.open(run / "export.tar.gz") as archive:
        return {each.name.removeprefix("june/"): archive.extractfile(each).read() for each in archive}


def test_every_file_has_its_checksum(run):
    files = export(run)
    sums = dict(line.split()[::-1] for line in files.pop("SHA256SUMS").decode().splitlines())
    assert sums == {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    assert files.keys() >= {"report.html", "plan.json", "prices.json", "manifest.json", *TABLES}


def test_the_same_run_gives_the_same_bytes_from_anywhere(run, tmp_path):
    moved = shutil.copytree(run, tmp_path / "moved")
    assert export(run, "--evidence") == export(moved, "--evidence")
    assert (run / "export.tar.gz").read_bytes() == (moved / "export.tar.gz").read_bytes()


def test_logs_and_host_paths_stay_out_unless_asked_for(run):
    everything = b"".join(export(run).values())
    assert b"a raw log" not in everything
    assert b"/home/ada" not in everything
    assert b"a raw log" in export(run, "--evidence")["cells/demo/t0/a.559aead0-1.1/checks.log"]


@pytest.mark.parametrize("table", TABLES)
def test_a_formula_stays_text_in_a_spreadsheet(run, table):
    rows = csv.DictReader(io.StringIO(export(run)[table].decode()))
    assert {row["arm"] for row in rows} == {"A", "'=cmd()\\x00"}
