from xml.etree import ElementTree

from tests.support.project import echo_task


def test_a_plugin_that_reruns_failures_leaves_a_failed_cell_one_failure(project):
    project.blocked_plugins.remove("rerunfailures")
    project.suite(arms={"A": {"command": "echo no"}}, tasks=[echo_task("bad"), echo_task("good", "no")])
    run = project.pytest("--reruns=1", "--junitxml=out.xml")
    cases = ElementTree.parse(project.root / "out.xml").iter("testcase")
    found = [(case.get("name"), [part.tag for part in case if part.tag != "properties"]) for case in cases]
    assert sorted(found) == [("bad[A-1]", ["failure"]), ("good[A-1]", [])], run
    assert (run.code, "Evidence:" in run.output) == (1, True), run
