import shutil

import pytest

from tests.suites.shipped import NAMES, Shipped
from tests.support.needs import ROOT


def test_suites_exit_0_on_a_machine_with_no_key_program_or_data(project):
    for name in NAMES:
        Shipped(project, name)
    programs = project.root / "bin"
    programs.mkdir()
    for name in ("bwrap", "git", "sh"):
        (programs / name).symlink_to(shutil.which(name))
    project.env["PATH"] = str(programs)

    run = project.pytest("suites", "-k", "not estimation or drink")

    assert run.code == 0, run
    assert {name for name, suite in run.report["suites"].items() if not suite["skipped"]} == {"estimation"}
    assert run.report["synthetic"]


def test_arms_a_and_b_choose_only_the_starter(project):
    shutil.copytree(ROOT / "suites", project.root / "suites")
    run = project.pytest("suites", "--arms=A,B", "--trials=5", "--collect-only", "-q", into=False)
    items = [line for line in run.output.splitlines() if "::" in line]
    assert (run.code, {item.split("/")[1] for item in items}) == (0, {"starter"}), run


@pytest.mark.parametrize("name", NAMES)
def test_suite_uses_nothing_private(name):
    for path in (ROOT / "suites" / name).rglob("*.py"):
        assert "pytest_agentbench." not in path.read_text(), path
