"""The workflow that `init` writes, in an environment that has only what its steps install."""

import os
import shutil
import subprocess
import sys

from tests.support.needs import need_program
from tests.support.project import echo_task
from tests.support.upstream import KEY, KEY_VARIABLE, Upstream
from tests.support.workflow import Runner, write_program


def test_the_base_keeps_the_history_a_pull_request_reuses_it_and_a_fork_replays_it(project):
    uv, venv, key = need_program("uv"), project.home / "venv", {KEY_VARIABLE: KEY}
    subprocess.run([uv, "venv", "-q", "--no-project", "--python", sys.executable, venv], check=True)
    write_program(
        venv / "bin/pip", f'#!/bin/sh\nHOME={os.environ["HOME"]} exec {uv} pip "$@" -q --python {venv}\n'
    )
    write_program(venv / "bin/sudo", "#!/bin/sh\n")
    project.env["PATH"] = "/usr/bin:/bin"
    project.git("init", "-b", "develop")
    assert project.agentbench("init").code == 0
    shutil.rmtree(project.root / "suites/first/fix-mean")
    runner = Runner(project, venv, installs=True)
    assert runner.workflow[True]["push"] == {"branches": ["develop"]}
    with Upstream(lambda talk: "no" if talk.prompt in talk.system else "yes") as upstream:

        def write_suite(system, **more):
            arms = {"mine": {"agent": "chat", "model": "m", "system": system, **more}}
            tasks = [echo_task(name, prompt=f"Task {name}.") for name in "ab"]
            project.suite("suites/first", models={"m": upstream.model()}, arms=arms, tasks=tasks)

        write_suite("Hello.")
        runner.start("develop")
        base = runner("push", **key)
        assert (base.code, len(base.cells)) == (0, 10), base
        first = runner.pull_request(lambda: write_suite("Task b."), **key)
        shutil.rmtree(runner.store / "cache")  # As after 7 idle days.
        assert runner("schedule") is None
        again = runner("pull_request", **key)
        assert (first.code, again.code) == (1, 1), first
        assert all(cell["reused_from"] for cell in again.cells), again
        assert "mine broke 1 task" in (runner.store / "comment").read_text()
        assert (again.folder / "report.md").read_text() in (runner.store / "comment").read_text()
        assert (runner.store / "comments").read_text() == "posted\n"
        assert runner("merge_group", NUMBER="", **key).code == 1

    missed = runner("pull_request", NO_SECRETS="true")
    assert (missed.code, "::error::GitHub gives no keys" in missed.output) == (10, True), missed
    fork = runner.pull_request(lambda: write_suite("Hello.", max_turns=3), NO_SECRETS="true")
    assert (fork.code, set(fork.endings.values())) == (0, {"passed"}), fork
