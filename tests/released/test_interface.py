import signal
import subprocess
import sys
from pathlib import Path

import httpx2

RETIRED = ("Jail.lacks", "JailSpec.doors", "JailSpec(", "Jail.address(", "suite.reuse.recheck", "Schedule(")
RETIRED += ("Schedule.earlier", "Dataset(", "Dataset.prebuilt", "Dataset.test_command", "Dataset.log_parser")
"""The changelog has the upgrade step for each."""


def surface(project, *names, **env):
    command = [sys.executable, Path(__file__).with_name("surface.py"), *names]
    done = subprocess.run(command, env=project.env | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return dict(line.split("\t") for line in done.stdout.splitlines())


def test_every_released_name_argument_flag_and_key_is_still_there(project, released):
    before = surface(project, **released)
    today = surface(project, *filter(str.isidentifier, before))
    assert {"Jail.lacks", "Results.cells", "agentbench show --full", "pytest agent"} <= {*before}
    assert "Task.history" in today.keys() - before.keys(), "the two versions were mixed up"
    broken = [
        name
        for name, was in before.items()
        if (was, today.get(name)) not in ((was, was), ("required", "optional"))
        and not name.startswith(RETIRED)
    ]
    signatures = {name.partition("(")[0] for name in before if "(" in name}
    newly_required = [
        name
        for name, now in today.items()
        if now == "required"
        and name.endswith("=)")
        and name not in before
        and name.partition("(")[0] in signatures
        and not name.startswith(RETIRED)
    ]
    assert broken + newly_required == []


def test_the_scripted_server_runs_as_a_module(project):
    script = project.write("script.yaml", {"rules": [{"steps": ["Hello."]}]})
    with project.start(script, "--key=k", module="pytest_agentbench.gateway.scripted.server") as server:
        try:
            reply = httpx2.post(
                f"{server.stdout.readline().strip()}/v1/chat/completions",
                headers={"authorization": "Bearer k"},
                json={"model": "m", "messages": [{"role": "user", "content": "Hi."}]},
                trust_env=False,
            )
        finally:
            server.send_signal(signal.SIGTERM)
    assert reply.json()["choices"][0]["message"]["content"] == "Hello."
