"""Runs the steps of the workflow that `init` writes, in an environment that has only what they install."""

import os
import subprocess
import sys

import pytest
import yaml

from tests.support.needs import need_program
from tests.support.upstream import Upstream

# The runner's own programs. The one run that this `gh` knows is the last that was uploaded.
GH = """#!/bin/sh
case "$1 $2" in
  "run list") if [ -d "$ARTIFACT" ]; then echo 1; fi ;;
  "run download") for last; do :; done; cp -r "$ARTIFACT" "$last" ;;
  "pr comment") cp "$5" "$COMMENT" ;;
esac
"""
NODE_24 = {"actions/checkout": 5, "actions/setup-python": 6, "actions/upload-artifact": 6}


@pytest.fixture
def runner(project):
    uv, venv = need_program("uv"), project.home / "venv"
    subprocess.run([uv, "venv", "-q", "--no-project", "--python", sys.executable, venv], check=True)
    pip = f'#!/bin/sh\nHOME={os.environ["HOME"]} exec {uv} pip "$@" -q --python {venv}\n'
    for name, text in {"gh": GH, "sudo": "#!/bin/sh\n", "pip": pip}.items():
        (venv / "bin" / name).write_text(text)
        (venv / "bin" / name).chmod(0o755)
    assert project.agentbench("init").code == 0
    workflow = yaml.safe_load((project.root / ".github/workflows/agentbench.yml").read_text())
    installer = {
        name: value for name, value in os.environ.items() if name.startswith(("UV_", "PIP_", "SSL_"))
    }

    def run(event, *, only=None, **variables):
        temp = project.tmp / f"job-{len(list(project.tmp.glob('job-*')))}"
        temp.mkdir()
        env = project.env | installer | workflow["env"] | {"RUNNER_TEMP": str(temp), "NO_SECRETS": "false"}
        env |= {"PATH": f"{venv}/bin:/usr/bin:/bin", "GITHUB_WORKFLOW": "agentbench", "NUMBER": "1"}
        env |= {
            "ARTIFACT": str(project.home / "artifact"),
            "COMMENT": str(project.home / "comment"),
        } | variables
        done = {}
        for step in workflow["jobs"]["benchmark"]["steps"]:
            if action := step.get("uses"):
                name, _, version = action.partition("@v")
                assert int(version) >= NODE_24[name]
            elif (event == "pull_request" or "pull_request" not in step.get("if", "")) and step["name"] in (
                only or step["name"]
            ):
                options = {
                    "cwd": project.root,
                    "env": env,
                    "stdout": subprocess.PIPE,
                    "stderr": subprocess.STDOUT,
                }
                done[step["name"]] = subprocess.run(["bash", "-e", "-c", step["run"]], text=True, **options)
        if event == "push":
            (temp / "run").rename(env["ARTIFACT"])
        return done

    return run


def test_workflow_installs_this_version_gates_the_suites_own_arms_and_explains_a_fork(project, runner):
    path = project.root / "suites/first/suite.yaml"
    suite = yaml.safe_load(path.read_text())
    suite["arms"], suite["gates"], suite["trials"] = {"mine": suite["arms"]["A"]}, [], 1
    path.write_text(yaml.safe_dump(suite | {"gates": ["mine.pass_rate >= 0"]}))
    for event in ("push", "pull_request"):
        done = runner(event)
        assert {step.returncode for step in done.values()} == {0}, [step.stdout for step in done.values()]
    assert "gate passed: high(mine.pass_rate - baseline.mine.pass_rate) >= 0" in done["Run"].stdout
    assert "mine" in (project.home / "comment").read_text()

    with Upstream() as upstream:
        path.write_text(yaml.safe_dump(suite | {"models": dict.fromkeys(suite["models"], upstream.model())}))
        (fork,) = runner("pull_request", only=["Run"], NO_SECRETS="true").values()
    assert (
        fork.returncode,
        "::error::GitHub gives no keys to a pull request from a fork" in fork.stdout,
    ) == (10, True)
