from tests.cli.test_check import PYTHON_TASK
from tests.support.project import echo_task
from tests.support.upstream import KEY_VARIABLE, Upstream


def test_a_corrected_check_changes_grades_with_no_request_and_keeps_the_old(project):
    def write(wanted, prompt):
        tasks = [
            echo_task(
                fixture={"a": "1", "gone": ""}, checks=[{"run": f"grep -x {wanted} a && test ! -e gone"}]
            ),
            echo_task("reworded", prompt=prompt, checks=[{"run": f"test {wanted} = 2"}]),
        ]
        project.suite(
            models={"paid": upstream.model()}, arms={"A": {"agent": "tools", "model": "paid"}}, tasks=tasks
        )

    project.write("bench/test_it.py", PYTHON_TASK)
    with Upstream(lambda talk: "Done." if talk.step else {"shell": "echo 2 > a; rm -f gone"}) as upstream:
        project.env[KEY_VARIABLE] = upstream.key
        write(3, "One way.")
        before = project.pytest("--budget=5", into="out")
        assert before.endings["t[A-1]"] == "check_failed"
        requests, spend = len(upstream.requests), before.report["spend"]
        del project.env[KEY_VARIABLE]
        write(2, "Another way.")
        run = project.agentbench("regrade", "out", into="out")
        assert (len(upstream.requests), run.report["spend"]) == (requests, spend)
    assert run.endings == {"t[A-1]": "passed", "reworded[A-1]": "check_failed", "test_it[A-1]": "passed"}, run
    assert "t[A-1]: failed is now passed" in run.output
    assert "Python tasks: test_it" in run.output
    assert "reworded" in run.output.partition("changed")[2]
    assert "check_failed" in project.agentbench("show", "out", "t[A-1]").output
