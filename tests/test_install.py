"""Installs as a user would: into a new environment outside the checkout, beside other plugins."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest

from pytest_agentbench.store import trees
from tests.support.jails import jail_keys
from tests.support.needs import ROOT, lacking, need_program
from tests.support.project import echo_task

OTHERS = ["pytest-randomly", "pytest-rerunfailures", "pytest-cov", "pytest-asyncio"]
NOBODY = 65534


@pytest.fixture
def place():
    folder = Path(tempfile.mkdtemp(prefix="ab-install-"))
    folder.chmod(0o755)
    yield folder
    trees.remove(folder)


def call(*command, code=0, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(("source", "pytest_version"), [("wheel", "9.*"), ("git", "8.*")])
def test_init_and_the_command_that_it_prints_give_a_report(place, source, pytest_version):
    """The wheel goes to conda-forge's newest Python. The git URL goes to the system's, and a user who is not root."""
    uv, as_user = need_program("uv"), {}
    if source == "wheel":
        call(uv, "build", "--wheel", "--python", sys.executable, "--out-dir", place, ROOT)
        package, python = next(place.glob("*.whl")), Path(need_program("newest-python")).resolve()
    else:
        need_program("git")
        package = f"git+file://{ROOT}"
        python = shutil.which("python3", path="/usr/bin") or lacking("the system has no Python")
        as_user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
    call(uv, "venv", "--no-project", "--python", python, place / "venv")
    wanted = [package, f"pytest=={pytest_version}", *OTHERS]
    call(uv, "pip", "install", "--link-mode=copy", "--python", place / "venv", *wanted, cwd=place)
    home = place / "home"
    home.mkdir()
    if as_user:
        call("chown", "-R", f"{NOBODY}:{NOBODY}", place)
    env = {
        "PATH": f"{place}/venv/bin:/usr/bin:/bin",
        "HOME": str(home),
    }
    inside = {"cwd": home, "env": env, **as_user}

    printed = shlex.split(call("agentbench", "init", **inside).splitlines()[-1])
    assert "randomly" in call(*printed, **inside)
    (first,) = home.glob(".agentbench/runs/*")
    assert "fix-mean" in (first / "report.html").read_text()

    rewritten = {
        path.name.partition(".")[0] for path in place.glob("venv/**/pytest_agentbench/**/*-pytest-*.pyc")
    }
    assert rewritten == {"__init__"}
    assert "sound, 0 broken" in call(
        "agentbench",
        "check",
        "suites/first",
        "--trials=1",
        "-Werror::pytest.PytestAssertRewriteWarning",
        **inside,
    )

    (home / "test_plain.py").write_text("import pytest\n@pytest.mark.asyncio\nasync def test_it(): pass\n")
    (home / "suites/first/script.yaml").write_text("rules: [{steps: [Paris]}]")
    suite = home / "suites/first/suite.yaml"
    suite.write_text(suite.read_text().replace("gates:\n  - ", "# "))
    busy = ["--reruns=2", "--cov=.", "--trials=2", "-n2", "--run-dir=second"]
    assert "4 failed, 5 passed" in call("pytest", *busy, code=1, **inside)
    one, two = (
        [json.loads(line) for line in (run / "results.jsonl").read_text().splitlines()]
        for run in (first, home / "second")
    )
    assert [(cell["task"], cell["arm"]) for cell in two] == [(cell["task"], cell["arm"]) for cell in one[:8]]
    assert {cell["requests"] for cell in two} == {1}
    assert "4 failed" in call("pytest", "--lf", "--jobs=2", "--trials=2", code=1, **inside)


def test_the_quick_start_works_on_the_lowest_versions_that_are_declared(place):
    uv, project = need_program("uv"), tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    call(
        uv, "venv", "--no-project", "--python", project["requires-python"].removeprefix(">="), place / "venv"
    )
    lowest = ["--resolution=lowest-direct", ROOT, *project["dependencies"]]
    call(uv, "pip", "install", "--python", place / "venv", *lowest, cwd=place)
    env = {"PATH": f"{place}/venv/bin:/usr/bin:/bin", "HOME": str(place)}
    inside = {"cwd": place, "env": env | {"DOCKER_HOST": os.environ.get("DOCKER_HOST", "")}}

    call(*shlex.split(call("agentbench", "init", **inside).splitlines()[-1]), **inside)
    assert "fix-mean" in next(place.glob(".agentbench/runs/*/report.html")).read_text()

    rule = {"schema": {"type": "string", "format": "date-time"}}
    arms = {"A": {"command": ["echo", '"2020-01-01T00:00:00Z"']}}
    suite = {"arms": arms, "jail": jail_keys("docker"), "tasks": [echo_task(checks=[{"answer": rule}])]}
    (place / "docker").mkdir()
    (place / "docker/suite.yaml").write_text(json.dumps(suite))
    assert "1 passed" in call("pytest", "docker", **inside)
