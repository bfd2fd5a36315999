"""Runs the steps of the workflow that `init` writes, in an environment that has only what they install."""

import os
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.support.needs import need_program
from tests.support.project import Run, echo_task
from tests.support.upstream import KEY, KEY_VARIABLE, Upstream

# The runner's own programs. The one run that this `gh` knows is the last that was uploaded.
GH = """#!/bin/sh
case "$1 $2" in
  "run list") if [ -d "$STORE/agentbench-history" ]; then echo 1; fi ;;
  "run download") mkdir -p "$7"; cp -r "$STORE/$5/." "$7" ;;
  "pr comment") cp "$5" "$STORE/comment" ;;
esac
"""
NODE_24 = {"actions/checkout": 5, "actions/setup-python": 6, "actions/upload-artifact": 6}
NODE_24 |= {"actions/cache/restore": 5, "actions/cache/save": 5}


def run_action(step, store, temp, env):
    name, _, version = step["uses"].partition("@v")
    assert int(version) >= NODE_24[name]
    if path := step["with"].get("path"):
        path = path.replace("${{ runner.temp }}", str(temp)).replace("${{ env.RUN }}", env.get("RUN", ""))
        kept = store / step["with"].get("name", "cache")
        source, target = (kept, path) if name.endswith("restore") else (path, kept)
        if os.path.exists(source):
            shutil.rmtree(target, ignore_errors=True)
            shutil.copytree(source, target)


@pytest.fixture
def runner(project):
    uv, venv, store = need_program("uv"), project.home / "venv", project.home / "store"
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

    def run(event, **variables):
        """Every step but `Run` must succeed. The first job's installation serves the others."""
        number = str(len(list(project.tmp.glob("job-*"))) + 1)
        (temp := project.tmp / f"job-{number}").mkdir()
        env = project.env | installer | {name: str(value) for name, value in workflow["env"].items()}
        env |= {"PATH": f"{venv}/bin:/usr/bin:/bin", "STORE": str(store), "RUNNER_TEMP": str(temp)}
        env |= {"GITHUB_WORKFLOW": "agentbench", "GITHUB_EVENT_NAME": event, "GITHUB_RUN_ID": number}
        env |= {"GITHUB_ENV": str(temp / "env"), "GITHUB_STEP_SUMMARY": str(temp / "summary")}
        env |= {"GITHUB_RUN_ATTEMPT": "1", "NUMBER": "1", "NO_SECRETS": "false"} | variables
        for step in workflow["jobs"]["benchmark"]["steps"]:
            if event not in step.get("if", event) or (step.get("name") == "Install" and number != "1"):
                continue
            if "uses" in step:
                run_action(step, store, temp, env)
                continue
            command = ["bash", "-e", "-c", step["run"]]
            done = subprocess.run(command, cwd=project.root, env=env, text=True, capture_output=True)
            if step["name"] == "Run":
                env["RUN"] = (temp / "env").read_text().strip().removeprefix("RUN=")
                result = Run(done.returncode, done.stdout + done.stderr, temp / env["RUN"])
            else:
                assert done.returncode == 0, done
        return result

    return run


def test_main_keeps_the_history_a_pull_request_reuses_it_and_a_fork_replays_it(project, runner):
    shutil.rmtree(project.root / "suites/first/fix-mean")
    key = {KEY_VARIABLE: KEY}
    with Upstream(lambda talk: "no" if talk.prompt in talk.system else "yes") as upstream:

        def write_suite(system, **more):
            arms = {"mine": {"agent": "chat", "model": "m", "system": system, **more}}
            tasks = [echo_task(name, prompt=f"Task {name}.") for name in "ab"]
            project.suite("suites/first", models={"m": upstream.model()}, arms=arms, tasks=tasks)

        write_suite("Hello.")
        project.git("init", "-b", "main")
        project.git("add", "suites")
        project.git("commit", "-m", "Start")
        main = runner("push", **key)
        assert (main.code, len(main.cells)) == (0, 6), main

        def open_pull_request(system, **more):
            """GitHub checks out a commit whose first parent is main, and main may move on afterwards."""
            project.git("switch", "--detach", "start")
            write_suite(system, **more)
            project.git("commit", "-am", "Change")
            project.git("branch", "--force", "main", "HEAD")

        project.git("tag", "start")
        open_pull_request("Task b.")
        first, again = runner("pull_request", **key), runner("pull_request", **key)
        assert (first.code, again.code) == (1, 1), first
        assert "mine broke 1 task" in (project.home / "store/comment").read_text()
        assert {cell["role"] for cell in again.cells if not cell["reused_from"]} <= {"recheck", "extra"}

    missed = runner("pull_request", NO_SECRETS="true")
    assert (missed.code, "::error::GitHub gives no keys" in missed.output) == (10, True), missed
    open_pull_request("Hello.", max_turns=3)
    fork = runner("pull_request", NO_SECRETS="true")
    assert (fork.code, set(fork.endings.values())) == (0, {"passed"}), fork
