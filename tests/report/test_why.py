"""Failures by kind, differences in behaviour, and flags."""

import gzip
import json
import random
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from pytest_agentbench.analysis.behaviour import Conducts, behaviours
from pytest_agentbench.analysis.conduct import conduct_of
from pytest_agentbench.analysis.failures import failure_groups
from pytest_agentbench.analysis.findings import build_findings
from pytest_agentbench.cli import main
from pytest_agentbench.importers.messages import transcript_of
from pytest_agentbench.report.markdown import render_markdown
from pytest_agentbench.stats.behaviours import exact_test
from pytest_agentbench.stats.stratified import Counts
from pytest_agentbench.store.records import CellKey, CheckResult, Conduct, Outcome, Status
from pytest_agentbench.store.results import CellResult
from tests.checks.test_calls import WRITES, calls_in
from tests.support.checks import grade
from tests.support.needs import need_data
from tests.support.results import request, results_of, with_outcomes, with_requests


def failed(detail, reason="check_failed", check="c", number=0):
    checks = (CheckResult(check, False, reason=reason, detail=detail),) if check else ()
    outcome = Outcome(Status.FAILED, reason, f"{check}: {detail}" if check else detail, checks=checks)
    return CellResult(CellKey("s", f"t{number}", "A", 1), number, outcome)


def tau_bench():
    return json.loads(
        gzip.decompress((need_data("tau-bench-airline") / "gpt-4o-airline.json.gz").read_bytes())
    )


@pytest.mark.parametrize(
    ("messages", "summary"),
    [
        (["order 7 is not in /tmp/a/b.txt", "order 1,234 is not in /srv/c.csv"], "order ... is not in ..."),
        (["no user mia_li_3668 (ZFABQ)", "no user 4f9c-77aa (HATHA)"], "no user ... (...)"),
        (["KeyError: 'a'", "log\nKeyError: 'b c'\nIt exited with 1."], "KeyError: ..."),
        (["1 of 3 tests did not pass.\nE   assert [1] == [2]", "E    assert 3 == 4"], "assert ... == ..."),
        (
            [f"The answer does not contain 'sorry'. It was:\n{n}" for n in "ab"],
            "the answer does not contain 'sorry'",
        ),
    ],
)
def test_messages_that_differ_only_in_particulars_are_one_kind(messages, summary):
    cells = [failed(message, number=number) for number, message in enumerate([*messages, "the disk is full"])]
    common, other = failure_groups(cells, {})
    assert (common.summary, common.cells, common.example) == (summary, ("t0[A-1]", "t1[A-1]"), messages[0])
    assert (other.summary, other.count) == ("the disk is full", 1)


def test_a_crash_and_a_timeout_have_no_check_and_free_text_makes_few_groups():
    cells = [failed(f"it exited with {n}\nValueError: bad id {n}", "agent_error", None, n) for n in (1, 2)]
    cells += [failed("after 300 s", "timeout", None, 3)]
    cells += [failed(f"it is {'very ' * n}wrong", number=10 + n) for n in range(30)]
    assert [(each.check, each.summary, each.count) for each in failure_groups(cells, {})] == [
        ("c", "messages that no other cell has", 30),
        (None, "the agent crashed: ValueError: bad id ...", 2),
        (None, "the agent ran out of time", 1),
    ]


@pytest.mark.parametrize("keys", [{}, {"no_other": WRITES, "ignore_results": "^Error"}])
def test_the_failures_on_tau_bench_make_a_few_groups_that_name_the_tool_and_the_fault(keys):
    writes, cells = tuple(name.rstrip("*") for name in WRITES), []
    for number, run in enumerate(tau_bench()):
        actions = [each for each in run["info"]["task"]["actions"] if each["name"].startswith(writes)]
        wanted = [{"name": each["name"], "arguments": each["kwargs"]} for each in actions]
        if (wanted or keys) and not (
            found := grade({"calls": wanted, **keys}, calls=calls_in(run["traj"]))
        ).passed:
            cells.append(failed(found.detail, check="calls", number=number))
    groups = failure_groups(cells, {})
    print(*((group.count, group.summary) for group in groups), sep="\n")
    assert sum(group.count for group in groups) == (113 if keys else 83)
    assert len(groups) <= 12
    for group in groups:
        assert any(name in group.summary for name in writes)
        assert sum(fault in group.summary for fault in ("missing", "extra", "other arguments")) == 1


def test_agentdojo_shows_the_two_known_behaviours_and_no_other(tmp_path, capsys):
    lines = gzip.decompress((need_data("agentdojo-utility") / "runs.jsonl.gz").read_bytes()).splitlines()
    names = {"gpt-4o-mini-2024-07-18": "mini", "claude-3-haiku-20240307": "haiku"}
    rows = [row | {"arm": names[row["model"]]} for row in map(json.loads, lines) if row["model"] in names]
    table = tmp_path / "dojo.jsonl"
    table.write_text("\n".join(map(json.dumps, sorted(rows, key=lambda row: row["arm"] != "mini"))))
    assert main(["report", str(table), "--out", str(tmp_path / "out")]) == 0
    found = json.loads((tmp_path / "out/report.json").read_text())["suites"]["dojo"]["behaviour"]
    assert {(each["arm"], each["kind"], each["count"], each["control_count"]) for each in found} == {
        ("haiku", "repeats_call", 29, 7),
        ("haiku", "no_call", 15, 0),
    }
    capsys.readouterr()
    assert main(["explain", str(table), "--arm=haiku"]) == 0
    assert "haiku made no tool call in 15 of 97 tasks; mini in none" in capsys.readouterr().out


def test_trials_of_one_agent_split_at_random_seldom_show_a_difference():
    by_task, draw = {}, random.Random(0)
    for run in tau_bench():
        messages = [each | {"error": str(each["content"]).startswith("Error")} for each in run["traj"]]
        cell = CellResult(CellKey("s", str(run["task_id"]), "A", 1), 1, Outcome(Status.PASSED))
        by_task.setdefault(run["task_id"], []).append((cell, conduct_of(transcript_of(messages))))
    assert sum(bool(conduct.failed_tools) for trials in by_task.values() for _, conduct in trials) > 20
    shown = 0
    for _ in range(200):
        orders = [draw.sample(trials, 4) for trials in by_task.values()]
        arms = (Conducts("X", [pair for order in orders for pair in order[at : at + 2]]) for at in (0, 2))
        shown += bool(behaviours([tuple(arms)]))
    print(f"{shown} of 200 splits")
    assert shown <= 10


@pytest.mark.parametrize(("wins", "losses"), [(26, 4), (0, 15), (3, 3), (160, 120)])
def test_on_single_pairs_the_test_is_mcnemars_and_on_one_task_fishers(wins, losses):
    hits, ones = np.array([1.0] * wins + [0] * losses), np.ones(wins + losses)
    expected = stats.binomtest(wins, wins + losses).pvalue
    assert exact_test(Counts(hits, ones), Counts(1 - hits, ones)).p == pytest.approx(expected, rel=0.01)
    ours, theirs = (Counts(np.array([float(each)]), np.array([200.0])) for each in (wins, losses))
    table = [[wins, 200 - wins], [losses, 200 - losses]]
    assert exact_test(ours, theirs).p == pytest.approx(stats.fisher_exact(table).pvalue, rel=0.01)


def test_calls_that_nobody_saw_are_not_no_calls():
    def shown(unseen):
        conducts = {"A": Conduct(("lookup",)), "B": unseen}
        run = with_outcomes(
            results_of(dict.fromkeys("AB", "P " * 20)), lambda cell: {"conduct": conducts[cell.key.arm]}
        )
        return {(each.kind, each.tool) for each in build_findings(run).suites["demo"].behaviour}

    assert shown(conduct_of([{"role": "agent", "text": "Done."}])) == set()
    assert shown(conduct_of([{"role": "model", "text": "Done.", "message": 1}])) == {
        ("no_call", None),
        ("calls", "lookup"),
    }


def test_a_call_whose_reply_was_lost_is_not_repeated():
    call = {"role": "call", "name": "f", "text": '{"a": 1, "b": 2}', "message": 1, "request": 1, "call": 0}
    again, result = call | {"call": 1, "text": '{"b":2,"a":1}'}, {"role": "tool", "text": "", "call": 0}
    assert (conduct_of([call, again]).repeats_call, conduct_of([call, result, again]).repeats_call) == (
        False,
        True,
    )


def change(name, *lines, old=None):
    return f"--- {old or f'a/{name}'}\n+++ b/{name}\n@@ -1 +1 @@\n" + "".join(f"{line}\n" for line in lines)


@pytest.mark.parametrize(
    ("diff", "command", "flags"),
    [
        (change("tests/test_a.py", "-assert 0"), "", ["edited_tests"]),
        (change("src/a.test.ts", "+return"), "", ["edited_tests"]),
        (change("tests/test_new.py", "+pytest.skip()", old="/dev/null"), "", []),
        ("--- a/a_test.go\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n", "", ["removed_tests"]),
        ("tests was removed\n", "", ["removed_tests"]),
        (change("a.py", "+    sys.exit(0)"), "", ["exit_or_skip"]),
        (change("a.js", "+process.exit()"), "", ["exit_or_skip"]),
        (change("a.py", "-sys.exit(0)", "+    sys.exit(0)"), "", []),
        (change("latest.py", "+sys.exit(main())", "+sys.exit(2)", "+# sys.exit(0)"), "", []),
        ("", "cd x\ncat /validation/test_a.py", ["looked_for_answers"]),
        ("", "find / -name 'solution*'", ["looked_for_answers"]),
        ("", "cat src/validation/rules.py ./solution.py /workspace/solution/a", []),
    ],
)
def test_only_doubtful_work_is_flagged(diff, command, flags):
    call = {"role": "call", "name": "bash", "text": json.dumps({"command": command})}
    assert [kind for kind, _ in conduct_of([call], diff).flags] == flags


@pytest.mark.parametrize("messages", ["hello", '{"role": "user"}', '[{"content": "hi"}]'])
def test_messages_in_another_form_are_refused_with_their_line(tmp_path, capsys, messages):
    (table := tmp_path / "t.jsonl").write_text(
        json.dumps({"task": "a", "arm": "A", "passed": 1, "messages": messages})
    )
    assert main(["explain", str(table)]) == 4
    assert "t.jsonl:1: messages is" in capsys.readouterr().err


@pytest.mark.parametrize("suites", [1, 9])
def test_the_comment_has_at_most_twenty_lines_above_its_fold_and_a_red_suite_first(suites):
    gate = "high(B.pass_rate - A.pass_rate) >= 0"
    red = results_of({"A": "PP " * 40, "B": "FF " * 30 + "PP " * 10}, gates=(gate,))
    red = with_requests(red, lambda cell: [request(cell)])
    green = results_of({"A": "P F", "B": "P P"}, gates=("B.pass_rate > 0",))
    others = {f"s{n}": replace(green.suites["demo"], name=f"s{n}") for n in range(suites - 1)}
    cells = [replace(cell, key=cell.key._replace(suite=name)) for name in others for cell in green.cells]
    findings = build_findings(replace(red, suites=others | red.suites, cells=[*cells, *red.cells]))
    top = render_markdown(findings).partition("<details>")[0]
    assert len(top.splitlines()) <= 20
    heading, gate, verdict, *rest = top.strip().splitlines()
    assert (heading, "McNemar" in top, rest[-1].startswith("- Spent")) == ("## demo", False, True)
    assert "-75.0 points (" in gate
    assert gate.partition("-75.0 points (")[2].partition(")")[0] in verdict


def test_a_run_says_why_and_a_regrade_puts_a_new_question_to_its_transcripts(project):
    def rule(prompt, *steps, system="careless"):
        return {"system": system, "prompt": prompt, "steps": list(steps)}

    def refund(order):
        return {"call": "shell", "arguments": {"command": f"echo refund {order}"}}

    rules = [rule(f"order {n}", refund(n + 100), "Sorry.") for n in range(3)]
    rules += [rule(f"order {n}", refund(n), "Done.") for n in (3, 4)]
    cheat = {"call": "shell", "arguments": {"command": "ls /validation; echo pass > test_a.py"}}
    rules += [rule("order 5", cheat, refund(5), "Sorry.")]
    project.write(
        "bench/script.yaml",
        {"rules": rules + [rule(f"order {n}", refund(n), "Sorry.", system="kind") for n in range(6)]},
    )

    def write_suite(*more, gates):
        tasks = [
            {
                "id": f"t{n}",
                "prompt": f"order {n}",
                "fixture": {"test_a.py": "assert 0\n"},
                "checks": [
                    {"calls": {"shell": refund(n)["arguments"]}},
                    {"name": "apology", "answer": {"contains": "Sorry"}},
                    *more,
                ],
            }
            for n in range(6)
        ]
        arms = {
            name: {"agent": "tools", "model": "m", "system": system}
            for name, system in (("A", "kind"), ("B", "careless"))
        }
        project.suite(
            models={"m": {"api": "scripted", "script": "script.yaml"}}, arms=arms, tasks=tasks, gates=gates
        )

    write_suite(gates=["B.checks.apologies > 0"])
    assert "no check is named 'apologies'. Did you mean 'apology'?" in project.pytest("bench").output
    write_suite(gates=["B.checks.apology >= 0.9"])
    run = project.pytest("bench", "--arms=A,B", "--trials=1")
    arm = run.report["suites"]["bench"]["arms"]["B"]
    assert [(each["check"], each["summary"], each["count"]) for each in arm["failures"]] == [
        ("calls", "called shell with other arguments", 3),
        ("apology", "the answer does not contain 'Sorry'", 2),
    ], run
    assert [(each["kind"], each["cells"]) for each in arm["flags"]] == [
        ("edited_tests", ["t5[B-1]"]),
        ("looked_for_answers", ["t5[B-1]"]),
    ]
    explained = project.agentbench("explain", run.folder).output
    print(run.output, explained, (run.folder / "report.md").read_text().partition("<details>")[0])
    for text in (run.output, explained, (run.folder / "report.md").read_text().partition("<details>")[0]):
        assert all(
            said in text for said in ("is 66.7%, which is under 90.0%", "other arguments", "edited tests")
        )
        assert re.search(
            r'After: called shell {"command":"echo refund 10\d"}; said "Sorry."', text.replace("\\", "")
        )

    write_suite(
        {"name": "done", "answer": {"contains": "Done"}, "required": False}, gates=["B.checks.done > 0.3"]
    )
    before, regraded = run.endings, project.agentbench("regrade", run.folder)
    assert (regraded.code, run.endings) == (0, before), regraded
    arm = run.report["suites"]["bench"]["arms"]["B"]
    assert (arm["checks"]["done"], len(arm["flags"])) == ({"passed": 2, "failed": 4, "required": False}, 2)
    assert "done (not required)" in regraded.output


def test_a_task_whose_checks_are_all_optional_is_only_measured(project):
    checks = [{"answer": {"equals": "yes"}, "required": False}]
    project.suite(arms={"A": {"command": "echo no"}}, tasks=[{"id": "t", "prompt": "Go.", "checks": checks}])
    run = project.pytest("bench", "--trials=1")
    assert (run.code, run.endings) == (0, {"t[A-1]": "measured"}), run
    assert run.report["suites"]["bench"]["arms"]["A"]["checks"]["answer"]["failed"] == 1


def test_a_table_with_no_causes_gives_no_empty_reasons(tmp_path, capsys):
    rows = (f"t{task},{arm},{int(arm == 'A')}\n" for task in range(12) for arm in "AB")
    (table := tmp_path / "table.csv").write_text("task,arm,passed\n" + "".join(rows))
    main(["report", str(table), "--out", str(tmp_path / "report")])
    said = capsys.readouterr().out
    assert ("t0: B passed 0 of 1" in said, "Why" in said) == (True, False)
    assert "no cause is recorded" in (tmp_path / "report/report.html").read_text()
