import json
import shutil
from datetime import datetime, timedelta, timezone

import pytest

from pytest_agentbench.analysis.findings import build_findings
from pytest_agentbench.cli import main
from pytest_agentbench.errors import UserError
from pytest_agentbench.importers.sources import read_source
from pytest_agentbench.llm.transcript import Transcript
from tests.docs.test_pages import follow
from tests.support.needs import ROOT, need_data


def suite_of(*paths):
    (suite,) = build_findings(read_source(*paths)).suites.values()
    return suite


def counts(suite):
    return {name: (arm.passed, arm.failed, arm.error) for name, arm in suite.arms.items()}


def edited(tmp_path, name, change, to="log.json"):
    document = json.loads(need_data(name).read_text())
    change(document)
    (tmp_path / to).write_text(json.dumps(document))
    return tmp_path / to


def endings(*paths):
    return [cell.outcome.reason or cell.outcome.status.value for cell in read_source(*paths).cells]


@pytest.fixture
def job(tmp_path):
    return shutil.copytree(
        need_data("harbor-log/sums"), tmp_path / "jobs/sums", copy_function=shutil.copyfile
    )


def test_inspect_logs_give_their_counts_usage_and_transcripts():
    suite = suite_of(need_data("inspect-log/strong.eval"), need_data("inspect-log/weak.json"))
    assert counts(suite) == {"mockllm/strong": (5, 1, 0), "mockllm/weak": (3, 3, 0)}
    for arm in suite.arms.values():
        assert (arm.figures["input_tokens"].total, arm.figures["output_tokens"].total) == (480, 60)
        assert arm.spending.cost_usd == pytest.approx(0.00072)
    cells = read_source(need_data("inspect-log")).cells
    assert {str(cell.key) for cell in cells if cell.outcome.reason} == {
        *("sum-20-22[mockllm/strong-2]", "sum-2-3[mockllm/weak-1]"),
        *("sum-20-22[mockllm/weak-1]", "sum-20-22[mockllm/weak-2]"),
    }
    (call,) = Transcript.of(cells[0].stated_transcript()).messages[1].tool_calls
    assert (call.name, call.arguments, call.result) == ("add", {"x": 1, "y": 1}, "2")


def test_a_harbor_job_keeps_errors_apart_from_failures(job):
    suite = suite_of(job)
    assert counts(suite) == {"mock/strong": (6, 0, 0), "mock/weak": (2, 2, 2)}
    names = ("input_tokens", "cache_read_tokens", "output_tokens", "cost")
    totals = [sum(arm.figures[name].total for arm in suite.arms.values()) for name in names]
    assert totals == pytest.approx([600, 200, 100, 0.0012])
    assert counts(suite_of(job.parent)) == counts(suite_of(job / "result.json", job)) == counts(suite)


def test_the_control_is_a_harbor_jobs_first_agent_whichever_started_first(job):
    assert list(suite_of(job).arms) == ["mock/strong", "mock/weak"]
    config = json.loads((job / "config.json").read_text())
    (job / "config.json").write_text(json.dumps(config | {"agents": config["agents"][::-1]}))
    assert list(suite_of(job).arms) == ["mock/weak", "mock/strong"]


def test_logs_and_trials_are_ordered_by_their_time_in_whatever_zone_it_is_written(job, tmp_path):
    def retry(name, created, model):
        keys = {"created": created, "model": model}
        return edited(tmp_path, "inspect-log/weak.json", lambda log: log["eval"].update(keys), name)

    early = retry("a.json", "2026-05-01T12:00:00+09:00", "early")
    late = retry("b.json", "2026-05-01T08:00:00-04:00", "late")
    assert list(suite_of(early, late).arms) == ["late"]

    before = [cell.outcome.seconds for cell in read_source(job).cells]
    for hours, file in enumerate(sorted(job.glob("*/result.json"))):
        trial = json.loads(file.read_text())
        start = datetime.fromisoformat(trial["started_at"]).astimezone(timezone(timedelta(hours=-hours)))
        file.write_text(json.dumps(trial | {"started_at": start.isoformat()}))
    assert [cell.outcome.seconds for cell in read_source(job).cells] == before


def test_promptfoo_results_keep_errors_apart_from_failures():
    suite = suite_of(need_data("promptfoo-log/results.json"))
    assert counts(suite) == {"strong": (6, 0, 0), "weak": (2, 2, 2)}
    used = [
        arm.figures[name].total
        for arm in suite.arms.values()
        for name in ("input_tokens", "output_tokens", "cost")
    ]
    assert used == pytest.approx([120, 30, 0.00024, 80, 20, 0.00016])


def test_the_page_can_be_followed_and_its_report_holds_the_conversations(project, job):
    shutil.copytree(job, project.root / "jobs/sums", dirs_exist_ok=True)
    shutil.copytree(need_data("inspect-log"), project.root / "logs")
    shutil.copy(need_data("promptfoo-log/results.json"), project.root)
    assert follow(project, ROOT / "docs/logs.md") == 4
    report = json.loads((project.root / "report/report.json").read_text())
    (paired,) = [each for each in report["suites"]["sums"]["comparisons"] if each["metric"] == "pass_rate"]
    assert (paired["control"], paired["verdict"]) == ("mockllm/strong", "undecided")
    assert "What is 20 + 22?" in (project.root / "report/report.html").read_text()


@pytest.mark.parametrize(
    ("raised", "weak"),
    [
        ("AgentTimeoutError", (2, 4, 0)),
        ("NonZeroAgentExitCodeError", (2, 4, 0)),
        ("ApiRateLimitError", (2, 2, 2)),
    ],
)
def test_a_harbor_exception_is_a_failure_only_if_it_is_the_agents(job, raised, weak):
    for file in job.glob("*/result.json"):
        file.write_text(file.read_text().replace('"RuntimeError"', f'"{raised}"'))
    assert counts(suite_of(job))["mock/weak"] == weak


def test_a_harbor_trajectory_is_the_transcript_and_a_lost_trial_is_named(job):
    first, second, *_ = sorted(job.glob("sum-1-1*"))
    shutil.rmtree(second)
    step = {
        "source": "agent",
        "message": [{"type": "text", "text": "Adding."}],
        "tool_calls": [{"tool_call_id": "c", "function_name": "bash", "arguments": {"run": "expr 1 + 1"}}],
        "observation": {"results": [{"source_call_id": "c", "content": "2"}]},
    }
    (first / "agent").mkdir()
    trajectory = first / "agent/trajectory.json"
    trajectory.write_text(json.dumps({"schema_version": "ATIF-v1.8", "steps": [step]}))
    results = read_source(job)
    (read,) = [cell.stated_transcript for cell in results.cells if cell.stated_transcript]
    message = Transcript.of(read()).messages[0]
    assert (message.text, message.tool_calls[0].result) == ("Adding.", "2")
    assert "lacks the results of 1 trial" in results.suites["tasks"].note
    trajectory.write_text('{"schema_version": "ATIF-v2.0"}')
    assert "ATIF-v2.0" in next(read())["text"]


def test_inspect_errors_limits_and_samples_that_never_ran(tmp_path):
    def change(log):
        log["samples"][0] |= {"error": {"message": "503"}, "scores": {}}
        log["samples"][1] |= {"limit": {"type": "time", "limit": 5}}
        log["samples"][2]["scores"]["match"]["value"] = float("nan")
        del log["samples"][-1]

    log = edited(tmp_path, "inspect-log/weak.json", change)
    assert endings(log) == ["exception", "timeout", "check_error", "passed", "passed", "stopped"]


def test_an_inspect_scale_gives_scores_and_a_graders_usage_is_left_out(tmp_path):
    def change(log):
        for sample in log["samples"]:
            sample["scores"] = {"other": {"value": "C"}, "match": {"value": 7}}
            sample["role_usage"] = {"grader": {"input_tokens": 30, "total_cost": 0.00002}}

    (arm,) = suite_of(edited(tmp_path, "inspect-log/weak.json", change)).arms.values()
    assert (arm.measured, arm.score.value, arm.metrics["score_other"].mean) == (6, 7, 1)
    assert (arm.figures["input_tokens"].mean, arm.spending.cost_usd) == (50, pytest.approx(0.0006))


def test_retries_count_once_reruns_are_pooled_and_other_settings_are_another_arm(tmp_path):
    def variant(name, **keys):
        return edited(tmp_path, "inspect-log/weak.json", lambda log: log["eval"].update(keys), f"{name}.json")

    first = variant("a")
    assert counts(suite_of(first, variant("b", created="2027-01-01T00:00:00"))) == {"mockllm/weak": (3, 3, 0)}
    again = read_source(first, variant("c", task_id="c"))
    assert (len(again.cells), "pools the trials of 2 logs" in again.suites["sums"].note) == (12, True)
    warm = variant("d", task_id="d", model_generate_config={"temperature": 1})
    assert list(suite_of(first, warm).arms) == ["mockllm/weak-v1", "mockllm/weak-v2"]


def test_promptfoo_timeouts_cached_results_and_tests_with_one_description(tmp_path):
    def change(file):
        for row in file["results"]["results"]:
            row["testCase"]["description"] = "sum"
            row["response"]["cached"] = row["repeatIndex"] == 1
            if row["failureReason"] == 2:
                row["error"] = "Evaluation timed out after 50ms: Error"

    path = edited(tmp_path, "promptfoo-log/results.json", change)
    assert counts(suite_of(path))["weak"] == (1, 2, 0), "a cached copy of a reply is no trial"
    info = read_source(path).suites["sums"]
    assert list(info.tasks) == ["sum a=1, b=1", "sum a=2, b=3", "sum a=20, b=22"]
    assert "6 results came from its cache" in info.note


@pytest.mark.parametrize(
    ("name", "change", "said"),
    [
        ("inspect-log/weak.json", lambda log: log.update(version=3), "version 3 of Inspect's"),
        (
            "promptfoo-log/results.json",
            lambda log: log["results"].update(version=4),
            "version 4 of promptfoo's",
        ),
        ("harbor-log/sums/result.json", lambda log: log.update(schema_version=2), "version 2 of Harbor's"),
        (
            "inspect-log/weak.json",
            lambda log: log.update(version=1),
            "version 1 .* a current release of that tool",
        ),
        ("harbor-log/sums/result.json", dict, "Give the whole job folder"),
        ("inspect-log/weak.json", lambda log: log.pop("samples"), "has no samples"),
        ("inspect-log/weak.json", lambda log: log["samples"][0].pop("id"), "the key 'id'"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, name, change, said):
    with pytest.raises(UserError, match=said):
        read_source(edited(tmp_path, name, change))


def test_a_folder_with_no_logs_and_one_with_a_cut_log_are_named(tmp_path):
    with pytest.raises(UserError, match="no log of Inspect, Harbor or promptfoo"):
        read_source(tmp_path)
    (tmp_path / "cut.json").write_text('{"version": 2, "sta')
    with pytest.raises(
        UserError, match=r"cut.json:1: .* starting at \(column 16\). The file may have been cut"
    ):
        read_source(tmp_path)


def test_a_cut_archive_and_a_table_among_logs_are_refused(tmp_path, capsys):
    whole = need_data("inspect-log/strong.eval")
    (tmp_path / "cut.eval").write_bytes(whole.read_bytes()[:5000])
    (tmp_path / "t.csv").write_text("task,arm,passed\na,b,1\n")
    assert (
        main(["report", str(tmp_path / "cut.eval")])
        == main(["report", str(whole), str(tmp_path / "t.csv")])
        == 4
    )
    said = capsys.readouterr().err
    assert "cut.eval: this is no whole Inspect log" in said
    assert "t.csv: this is no log of" in said


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_a_promptfoo_grader_that_broke_is_no_failure_of_the_arm(tmp_path, depth):
    def change(file):
        grade = {"pass": False, "reason": "API error: 429", "metadata": {"graderError": True}}
        for _ in range(depth):
            grade = {"pass": False, "componentResults": [grade]}
        file["results"]["results"][0] |= {"success": False, "failureReason": 1, "gradingResult": grade}

    cells = read_source(edited(tmp_path, "promptfoo-log/results.json", change)).cells
    broken = [
        (cell.outcome.status, cell.outcome.detail) for cell in cells if cell.outcome.reason == "check_error"
    ]
    assert broken == [("error", "API error: 429")]


def test_what_inspects_scorers_use_is_not_the_arms_whatever_their_role(tmp_path):
    def change(log):
        for sample in log["samples"]:
            usage = {"input_tokens": 5000, "output_tokens": 500, "total_cost": 3}
            sample["model_usage"]["judge"] = usage
            sample["events"].insert(-1, {"event": "model", "output": {"usage": usage}})
            sample["working_time"] += 100

    before = read_source(edited(tmp_path, "inspect-log/weak.json", dict)).cells[0]
    after = read_source(edited(tmp_path, "inspect-log/weak.json", change)).cells[0]
    assert (after.stated_cost, after.outcome) == (before.stated_cost, before.outcome)
