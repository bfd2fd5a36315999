"""`agentbench runs` and `agentbench clean`."""

import io
import json
from contextlib import closing

import pytest

from pytest_agentbench.cli import main
from pytest_agentbench.store.folder import FolderLock
from tests.support.pages import run_info, stored
from tests.support.results import HOSTILE, results_of


@pytest.fixture
def root(tmp_path):
    """The runs r1 to r5. The last has r2 for its baseline."""
    for day in range(1, 6):
        baseline = tmp_path / "r2" if day == 5 else None
        info = run_info(day, baseline=baseline and str(baseline))
        results = results_of({"A": "PP PF", HOSTILE: "PP FF"}, run=info, gates=("A.pass_rate > 0.9",))
        stored(tmp_path / f"r{day}", results, baseline)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/report.html").write_text("mine")
    return tmp_path


def test_runs_are_listed_with_date_commit_arms_verdict_and_cost(root, capsys):
    with closing(FolderLock(root / "r4")):
        assert main(["runs", str(root)]) == 0
        text = capsys.readouterr().out
        assert main(["runs", str(root), "--json"]) == 0
    _, newest, going, *older = text.splitlines()
    assert "$0.12 so far" in going
    assert newest.split()[:6] == ["r5", "2026-03-05", "10:00", "UTC", "5555555", "A,"]
    assert ("$0.12 gates failed" in " ".join(newest.split()), going.endswith("going"), len(older)) == (
        True,
        True,
        3,
    )
    assert "\x1b" not in text
    listed = json.loads(capsys.readouterr().out)
    assert [(run["id"], run["going"], run["exit_code"]) for run in listed[:2]] == [
        ("run-5", False, 1),
        ("run-4", True, None),
    ]
    assert (listed[0]["arms"], listed[0]["cost_usd"]) == (["A", HOSTILE], pytest.approx(0.12))


@pytest.mark.parametrize("content", [None, "{", "[]", '{"format": 2, "suites": 3}'])
def test_a_run_is_listed_whatever_became_of_its_report(root, capsys, content):
    report = root / "r1/report.json"
    report.unlink() if content is None else report.write_text(content)
    assert main(["runs", str(root / "r1")]) == 0
    assert "gates failed" in capsys.readouterr().out


def test_clean_spares_what_is_going_needed_or_not_a_run(root, capsys):
    (root / "r1/labels.csv").write_text("mine")
    (root / "other").mkdir()
    (root / "other/journal.sqlite").write_text("not ours")
    with closing(FolderLock(root / "r3")):
        assert main(["clean", str(root), "--keep=1", "--yes"]) == 0
    said = capsys.readouterr().out
    assert "keeping r3: it is going" in said
    assert "keeping r2: it is the baseline of r5" in said
    assert sorted(path.name for path in root.iterdir()) == ["notes", "other", "r1", "r2", "r3", "r5"]
    assert [path.name for path in (root / "r1").iterdir()] == ["labels.csv"]


@pytest.mark.parametrize(("answer", "code", "left"), [("y\n", 0, 4), ("n\n", 1, 5), ("", 1, 5)])
def test_clean_lists_the_runs_and_asks(root, capsys, monkeypatch, answer, code, left):
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    assert main(["clean", str(root), "--keep=4"]) == code
    assert "to remove: r1, of 2026-03-01" in capsys.readouterr().out
    assert len(list(root.glob("r?"))) == left
