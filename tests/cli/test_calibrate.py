import csv
import gzip
import json

import pytest

from benchmarks.calibration import coverage
from pytest_agentbench.cli import main
from tests.support.needs import need_data, thorough
from tests.support.project import echo_task

RESULTS = "task,arm,trial,passed\n" + "".join(
    f"t{n},{arm},{k},1\n" for n in (1, 2) for arm in "AB" for k in (1, 2)
)


def calibrate(capsys, *arguments):
    capsys.readouterr()
    code = main(["calibrate", *map(str, arguments)])
    printed = capsys.readouterr()
    return code, printed.out + printed.err


@thorough
def test_gpt4s_recorded_ratings_on_llmbar(project, capsys):
    """Each reply is a cell, and the judge is a script that gives the recorded rating as its score."""
    lines = gzip.decompress((need_data("llmbar") / "pairs.jsonl.gz").read_bytes()).splitlines()
    pairs = [pair for pair in map(json.loads, lines) if pair["id"].startswith("Natural/")]
    replies = [(f"{pair['id']}-{side}", pair, side) for pair in pairs for side in (1, 2)]
    rows = [
        {"task_id": name, "input": pair["input"], "completion": pair[f"output_{side}"]}
        for name, pair, side in replies
    ]
    ratings = [
        {
            "task_id": name,
            "completion": f"SCORE: {pair['judges']['GPT-4/Rating'][f'score_{side}'][0]}\nVERDICT: PASS",
        }
        for name, pair, side in replies
    ]
    labels = [{"task": name, "arm": "A", "passed": pair["label"] == side} for name, pair, side in replies]
    for name, table in {"rows": rows, "ratings": ratings, "labels": labels}.items():
        project.write(f"bench/{name}.json", json.dumps(table))
    project.write("bench/script.yaml", {"rules": [{"steps": [{"replay": "ratings.json"}]}]})
    check = {"judge": "It follows the instruction.", "range": [0, 9], "at_least": 7}
    project.suite(
        models={"gpt-4": {"api": "scripted", "script": "script.yaml"}},
        judge="gpt-4",
        arms={"A": {"replay": "rows.json"}},
        datasets=[
            {"file": "rows.json", "id": "{{ row.task_id }}", "prompt": "{{ row.input }}", "checks": [check]}
        ],
    )
    run = project.pytest("--tb=no")
    _, printed = calibrate(capsys, run.folder, project.root / "bench/labels.json", "--json")
    found = json.loads(printed)
    assert [found[key] for key in ("agreed", "labelled", "false_passes", "false_failures")] == [
        158,
        200,
        30,
        12,
    ]
    assert found["kappa"] == pytest.approx(0.58)
    arm = found["suites"]["bench"]["A"]
    assert (arm["judged"], arm["corrected"]["value"]) == pytest.approx((0.59, 0.5))


def test_the_corrected_interval_covers_the_truth_where_the_judged_one_does_not():
    found = coverage(rate=0.5, cells=200, labels=40, runs=600)
    assert found["corrected"].min() >= 0.93
    assert found["uncorrected"][1] < 0.1


def test_a_sample_is_blind_and_is_read_back_once_it_is_filled_in(project, capsys):
    arms = {
        "first-arm": {"command": "echo =yes", "system": "Own words."},
        "second-arm": {"command": "echo no"},
    }
    project.suite(arms=arms, tasks=[echo_task(wanted="=yes")], trials=4)
    run, path = project.pytest(), project.root / "labels.csv"
    assert calibrate(capsys, run.folder, path, "--sample=6")[0] == 0
    text = path.read_text("utf-8-sig")
    assert not any(word in text for word in ("-arm", "Own words", "failed", ",=", '"='))
    assert "no label is lost" in calibrate(capsys, run.folder, path, "--sample=6")[1]
    header, *rows = csv.reader(text.splitlines(keepends=True))
    assert sum("agent: no" in row[2] for row in rows) == 3
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([header, *([row[0], "Yes", *row[2:]] for row in rows)])
    _, printed = calibrate(capsys, run.folder, path)
    assert "on 3 of 6 cells" in printed
    assert "second-arm: judged 0% of 4 cells, corrected 100%" in printed


@pytest.mark.parametrize(
    ("labels", "said"),
    [
        ("My labels\n\nTask;Arm;Trial;Passed\nt1;A;1;TRUE\nt1 ;B;2.0;fail\nt2;B;1;\n", "on 1 of 2 cells"),
        (
            "task,arm,trial,passed\nt1,A,1,1\nt1,A,1,0\n",
            "labels.csv:3: this cell has the opposite label on line 2",
        ),
        (
            "task,arm,trial,passed\nt1,A,0,1\n",
            "labels.csv:2: the run has no cell t1[A-0]. Number trials from 1",
        ),
        ("task,arm,trial,passed\nt1,C,1,1\n", "labels.csv:2: the run has no cell t1[C-1]"),
        ("task,arm,trial,passed\nt1,A,1,maybe\n", "labels.csv:2: passed is 'maybe'"),
        ("task,arm,passed\nt1,A,1\n", "Add the column 'trial'"),
        ("task,arm,trial,label\nt1,A,1,1\n", "labels need the columns"),
        ("task,arm,trial,passed\nt1,A,1,\n", "no row has a label"),
        ("sample,passed\ns123,1\n", "labels.csv:2: the sample 's123' is not of this run"),
    ],
)
def test_labels_as_people_save_them_are_read_or_refused(tmp_path, capsys, labels, said):
    (tmp_path / "results.csv").write_text(RESULTS)
    (tmp_path / "labels.csv").write_text(labels)
    assert said in calibrate(capsys, tmp_path / "results.csv", tmp_path / "labels.csv")[1]


def test_labels_stand_beside_the_judges_verdict_and_overrule_no_other_check(project, capsys):
    project.write("bench/script.yaml", {"rules": [{"steps": ["VERDICT: PASS"]}]})
    checks = [{"judge": "It is polite.", "name": "manners"}, {"answer": {"equals": "other"}}]
    project.suite(
        models={"m": {"api": "scripted", "script": "script.yaml"}},
        judge="m",
        arms={"A": {"command": "echo please"}},
        tasks=[echo_task(checks=checks)],
    )
    run, path = project.pytest(), project.root / "labels.csv"
    calibrate(capsys, run.folder, path, "--sample=1")
    (row,) = csv.DictReader(path.read_text("utf-8-sig").splitlines(keepends=True))
    assert row["rubric"] == "It must hold: It is polite."
    path.write_text(f"sample,passed\n{row['sample']},1\n")
    found = json.loads(calibrate(capsys, run.folder, path, "--json")[1])
    assert (found["agreed"], found["suites"]["bench"]["A"]["corrected"]["value"]) == (1, 0)
