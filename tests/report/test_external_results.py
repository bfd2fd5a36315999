import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.analysis.findings import build_findings
from pytest_agentbench.cli import main
from pytest_agentbench.errors import UserError
from pytest_agentbench.importers.tables import read_table
from pytest_agentbench.report.files import report_files
from pytest_agentbench.report.json import cell_record
from tests.support.results import request, results_of, with_requests


def read(folder, text, name="runs.csv"):
    (folder / name).write_text(text)
    return read_table(folder / name)


def column(results, name):
    return [cell_record(cell)[name] for cell in results.cells]


def test_a_spreadsheets_spelling_is_understood(tmp_path):
    text = (
        "Results\nTask;Arm;Trial;Passed;Cost\n1;A;0;TRUE;1,250\n1;A;1;no;$0,5\n1;B;0;1,0;\n1;B;1;;1.000,5\n"
    )
    results = read(tmp_path, text)
    assert list(results.suites) == ["runs"]
    assert column(results, "trial") == [1, 2, 1, 2]
    assert column(results, "status") == ["passed", "failed", "passed", "error"]
    assert column(results, "cost_usd") == [1.25, 0.5, None, 1000.5]


def test_an_id_is_one_task_as_a_number_and_as_text(tmp_path):
    rows = [{"task": task, "arm": arm, "passed": True} for task, arm in ((1, "A"), ("1", "B"), (1.0, "C"))]
    assert column(read(tmp_path, json.dumps(rows), "runs.json"), "task") == ["1"] * 3


def test_our_own_results_read_back_the_same(tmp_path):
    run = with_requests(results_of({"A": "PF PE MM", "B": "PP NN MM"}), lambda cell: [request(cell)])
    lines = "".join(dict(report_files(run, build_findings(run)))["results.jsonl"])
    again = read(tmp_path, lines, "results.jsonl")
    assert list(map(cell_record, again.cells)) == list(map(cell_record, run.cells))
    assert build_findings(again).suites["demo"].comparisons == build_findings(run).suites["demo"].comparisons


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "there are no rows"),
        ("a,A,1,1,\na,A,1,0,", r"runs.csv:3: .* is also on line 2"),
        ("a,A,1,0.5,", r"runs.csv:2: passed is '0.5'.*score"),
        ("a,A,first,1,", "trial is 'first'"),
        ("a,base,1,1,\nb,Base.,1,1,", r"runs.csv:3: the arms 'base' and 'Base.' look like one"),
        ("sum,A,1,1,\nSUM,B,1,1,", r"runs.csv:3: the tasks 'sum' and 'SUM' look like one"),
        (",A,1,1,", "this row has no task"),
        ('a,A,1,1,"1,234"', "decimals or thousands"),
        ('a,A,1,1,0.5\nb,A,1,1,"0,5"\nc,A,1,1,1.250', "runs.csv:4: .*one decimal mark throughout"),
        ("a,A,1,1,-3", "out of range"),
        ("a,A,1,1,inf", "plain number"),
    ],
)
def test_a_doubtful_row_is_refused_with_its_line(tmp_path, rows, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, f"task,arm,trial,passed,cost\n{rows}\n")


def test_a_missing_column_is_named_beside_those_found(tmp_path):
    with pytest.raises(UserError, match=r"no column named 'arm' \(found: task, model, passed\)"):
        read(tmp_path, "task,model,passed\na,b,1\n")


NAMES = st.sampled_from(["a", "b", 1, "\ud800<"])
VALUES = st.none() | st.floats(0, 1e14) | st.sampled_from([0, 1, 1e-300, "1,5", "50%", "", -1, [], 10**400])
ROWS = st.fixed_dictionaries(
    {"task": NAMES, "arm": NAMES, "passed": st.sampled_from([0, 1, None, "yes"])},
    optional={"trial": st.integers(0, 2), **dict.fromkeys(("score", "cost", "seconds", "group"), VALUES)},
)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@given(st.lists(ROWS, max_size=6))
def test_any_table_gives_every_report_or_a_clear_error(tmp_path_factory, rows):
    with contextlib.suppress(UserError):
        results = read(tmp_path_factory.getbasetemp(), json.dumps(rows), "fuzzed.json")
        files = {name: "".join(chunks) for name, chunks in report_files(results, build_findings(results))}
        assert len(files["results.jsonl"].splitlines()) == len(results.cells) >= len(rows)


def test_names_that_look_the_same_are_one_task(tmp_path):
    (tmp_path / "t.csv").write_text("task,arm,passed\nmy task,A,1\nmy\u00a0task,B,0\nmy task\u200b,C,0\n")
    assert {cell.key.task for cell in read_table(tmp_path / "t.csv").cells} == {"my task"}


def test_a_gate_does_not_pass_on_the_rows_that_an_arm_happens_to_have(tmp_path):
    rows = "task,arm,passed\na,A,1\nb,A,1\nc,A,1\na,B,1\n"
    assert column(read(tmp_path, rows), "status") == ["passed"] * 4 + ["not_run"] * 2
    assert main(["report", str(tmp_path / "runs.csv"), "--gate=B.pass_rate >= 0.9"]) == 10
