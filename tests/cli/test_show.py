import re
import subprocess

import pytest

from pytest_agentbench.cli import main
from pytest_agentbench.store.evidence import CHECKS, JOURNAL
from pytest_agentbench.store.journal import Journal
from pytest_agentbench.store.records import Outcome, Status
from tests.support.project import echo_task
from tests.support.results import HOSTILE, request, results_of, save_run, with_requests


@pytest.fixture
def show(tmp_path, capsys):
    run = with_requests(results_of({"A": "FP PN"}), lambda cell: [request(cell, tool_calls=("bash",))])
    save_run(run, tmp_path, lambda cell: HOSTILE)

    def shown(*words):
        main(["show", str(tmp_path), *words])
        return "".join(capsys.readouterr())

    return shown


def test_a_run_or_a_task_lists_its_cells(show):
    assert len(show().splitlines()) == 4
    assert [line.split()[:2] for line in show("t1").splitlines()] == [
        ["t1[A-1]", "passed"],
        ["t1[A-2]", "not_run"],
    ]


@pytest.mark.parametrize("name", ["t0[A-1]", "demo::t0[A-1]", "suites/demo/suite.yaml::t0[A-1]"])
def test_a_cell_shows_its_evidence_as_harmless_text(show, name):
    said = show(name)
    for part in (
        "failed (check_failed)",
        "Fix the parser.",
        "100 in, 10 out",
        "calls bash",
        "-old",
        "check said",
    ):
        assert part in said
    assert not {"\x1b", "\x00"} & set(said)


def test_every_id_that_is_printed_is_accepted(project, capsys):
    project.write(
        "bench/test_it.py",
        """
        import pytest

        class TestThem:
            @pytest.mark.agentbench
            @pytest.mark.parametrize("n", ["x-y"])
            def test_it(self, agent, n):
                pass
        """,
    )
    tasks = [echo_task(name) for name in ("a::b", "b", "two\nlines", "##[x]")]
    project.suite(arms={"\xe4::1": {"agent": "idle"}}, tasks=tasks)
    run = project.pytest("bench", "-rA", "--tb=no", "--jail=none")
    ids = re.findall(r"^(?:PASSED|FAILED) (\S+)", run.output, re.MULTILINE)
    ids += re.findall(r"agentbench show RUN '([^']+)'", (run.folder / "junit.xml").read_text())
    shown = []
    for name in ids:
        assert main(["show", str(run.folder), name]) == 0, name
        shown.append(capsys.readouterr().out.partition("  ")[0])
    assert (len(shown), len(set(shown[:5]))) == (9, 5)
    assert set(shown[5:]) < set(shown[:5])


def test_full_adds_what_was_sent(show):
    assert "request 1, sent\n  hello" in show("t0[A-1]", "--full")


def test_earlier_grades_are_shown(show, tmp_path):
    with Journal.open(tmp_path / JOURNAL, write=True) as journal:
        journal.finish(1, 1, Outcome(Status.PASSED))
    now, _, before = show("t0[A-1]").partition("earlier grades")
    assert now.startswith("demo::t0[A-1]  passed")
    assert "failed (check_failed)" in before


def test_a_huge_log_is_cut_and_a_link_is_not_followed(show, tmp_path):
    huge, linked = sorted(tmp_path.glob(f"cells/demo/t0/*/{CHECKS}"))
    huge.write_bytes(b"\xff" * 5_000_000 + b"the end")
    linked.unlink()
    linked.symlink_to(huge)
    assert "the end" in show("t0[A-1]")[:30_000]
    assert "the end" not in show("t0[A-2]")


def test_an_unknown_cell_suggests_the_nearest(show):
    assert "Did you mean 't0[A-1]'?" in show("t0[A1]")


@pytest.mark.parametrize("command", ["show", "report"])
def test_a_reader_that_leaves_early_gets_no_complaint(project, command):
    save_run(results_of({"A": "FP PN"}), project.root / "run", lambda cell: HOSTILE)
    words = [command, "run", *(["t0[A-1]"] if command == "show" else [])]
    with project.start(*words, module="pytest_agentbench", stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)
