"""A gate passes only on evidence."""

import pytest

from pytest_agentbench.analysis.findings import build_findings
from tests.support.project import echo_task
from tests.support.results import results_of

NO_WORSE = "high(B.pass_rate - A.pass_rate) >= 0"


@pytest.mark.parametrize(
    ("arms", "gate", "cause"),
    [
        ({"A": "FFF FFF", "B": "FFF FFF"}, NO_WORSE, "B passed no cell"),
        ({"A": "FFF FFF", "B": "FFF FFF"}, "B.pass_rate >= A.pass_rate", "B passed no cell"),
        ({"A": "PPP", "B": "FFF"}, NO_WORSE, "B passed no cell"),
        ({"A": "PPP", "B": "FFF"}, "B.requests - A.requests <= 0", "B passed no cell"),
        ({"A": "PPP", "B": "PFF"}, NO_WORSE, "B did worse than A, on too few cells"),
        ({"A": "PFF", "B": "PFF"}, NO_WORSE, None),
        ({"A": "FFF", "B": "PFF"}, NO_WORSE, None),
        ({"A": "PPP " * 9, "B": "FFF " * 9}, "low(A.pass_rate - B.pass_rate) > 0", None),
        ({"A": "MMM", "B": "MMM"}, "B.requests - A.requests <= 0", None),
        ({"A": "PPP", "B": "FFF"}, "B.pass_rate == 0", None),
    ],
)
def test_a_comparison_that_holds_for_want_of_evidence_is_undecided(arms, gate, cause):
    (answer,) = build_findings(results_of(arms, gates=(gate,))).suites["demo"].gates
    assert answer.outcome == ("undecided" if cause else "passed"), answer
    assert (cause or "") in answer.reason


def test_an_arm_that_passed_no_cell_is_not_cleared_by_a_baseline_that_passed_none_either():
    results = results_of({"B": "FFF FFF"}, gates=("high(B.pass_rate - baseline.B.pass_rate) >= 0",))
    assert build_findings(results, results).exit_code == 10


SERVICE = """python3 -c 'import http.server as h, os
class H(h.BaseHTTPRequestHandler):
    def do_POST(s):
        s.rfile.read(int(s.headers["content-length"]))
        s.send_response(200); s.end_headers(); s.wfile.write(b"{}")
h.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), H).serve_forever()'"""


@pytest.mark.parametrize(
    ("arm", "check", "error"),
    [
        ({"command": "echo no key >&2; exit 3"}, "true", "exited with 3 ... no key"),
        (
            {"command": "true"},
            "pyhton check.py",
            "needs 'pyhton', which is not there. Did you mean 'python'?",
        ),
        ({"http": {"start": SERVICE, "url": "http://127.0.0.1:$PORT", "answer": "txet"}}, "true", "txet"),
    ],
)
def test_arms_that_both_never_work_give_the_commonest_error(project, arm, check, error):
    task = echo_task(checks=[{"run": check}], fixture={"check.py": ""})
    project.suite(arms={"A": arm, "B": arm}, tasks=[task], gates=[NO_WORSE], trials=2, jail={"kind": "none"})
    run = project.pytest()
    assert (run.code, error in run.report["suites"]["bench"]["gates"][0]["reason"]) == (10, True), run


def test_a_checks_missing_program_is_an_error_unless_the_agent_was_to_make_it_or_took_it_away(project):
    cases = {
        "misspelt": ("pyhton check.py", "check_error"),
        "as-words": (["pyhton", "check.py"], "check_error"),
        "in-a-pipe": ("pyhton check.py | grep ok", "check_error"),
        "in-a-script": ("sh /validation/all.sh", "check_error"),
        "hidden-script": ("python3 /validation/test.py", "check_error"),
        "swapped-letters": ("python3 chekc.py", "check_error"),
        "module": ("python3 -m pytets", "check_error"),
        "module-asked-for": ("python3 -m greet", "check_failed"),
        "module-taken-away": ("python3 -m tool", "check_failed"),
        "module-only-says-so": (
            "python3 -m this && echo x: No module named this >&2 && false",
            "check_failed",
        ),
        "to-be-built": ("./build/app", "check_failed"),
        "asked-for": ("PATH=bin:$PATH greet", "check_failed"),
        "to-be-written": ("python3 solution.py", "check_failed"),
        "taken-away": ("sh tool.sh", "check_failed"),
        "in-the-agents-code": ("sh made.sh", "check_failed"),
        "only-says-so": ("sh lies.sh", "check_failed"),
    }
    agent = "rm tool.*; echo nosuch > made.sh; echo 'echo sh: 1: sh: not found >&2; exit 127' > lies.sh"
    files = {
        "fixture": {"check.py": "", "tool.sh": "", "tool.py": ""},
        "validation": {"all.sh": "pyhton check.py"},
    }
    tasks = [
        echo_task(name, prompt="Write greet.", checks=[{"run": run}], **files)
        for name, (run, _) in cases.items()
    ]
    project.suite(arms={"A": {"command": agent}}, tasks=tasks)
    assert project.pytest().endings == {f"{name}[A-1]": reason for name, (_, reason) in cases.items()}
