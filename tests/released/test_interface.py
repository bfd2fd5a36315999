import signal
import subprocess
import sys
from pathlib import Path

import httpx

from pytest_agentbench import JailSpec
from pytest_agentbench.jails.unjailed import Unjailed
from pytest_agentbench.suite.jail import JailSettings

RENAMED = {"JailSpec": ("doors", "forwards"), "Jail.address": ("door", "name")}
"""Arguments whose earlier keyword still works, though the signature does not show it."""


def surface(project, *names, **env):
    command = [sys.executable, Path(__file__).with_name("surface.py"), *names]
    done = subprocess.run(command, env=project.env | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return dict(line.split("\t") for line in done.stdout.splitlines())


def test_every_released_name_argument_flag_and_key_is_still_there(project, released):
    before = surface(project, **released)
    today = surface(project, *filter(str.isidentifier, before))
    assert {"Jail.lacks", "Results.cells.outcome.reason", "agentbench show --full", "pytest agent"} <= {
        *before
    }
    assert "Jail.execute" in today.keys() - before.keys(), "the two versions were mixed up"
    broken = []
    for name, was in before.items():
        earlier, now = RENAMED.get(name.partition("(")[0], (None, None))
        found = today.get(name.replace(f"({earlier}=)", f"({now}=)"))
        if found != was and (was, found) not in (("required", "optional"), (earlier, now)):
            broken.append(name)
    signatures = {name.partition("(")[0] for name in before if "(" in name}
    newly_required = [
        name
        for name, now in today.items()
        if now == "required" and name not in before and name.partition("(")[0] in signatures - RENAMED.keys()
    ]
    assert broken + newly_required == []


def test_renamed_arguments_keep_their_earlier_keywords(tmp_path):
    spec = JailSpec(JailSettings(), tmp_path, tmp_path, doors={"out": print})
    assert spec.doors == spec.forwards == {"out": print}
    with Unjailed(spec) as jail:
        assert jail.address(door="out") == jail.address("out")


def test_the_scripted_server_runs_as_a_module(project):
    script = project.write("script.yaml", {"rules": [{"steps": ["Hello."]}]})
    with project.start(script, "--key=k", module="pytest_agentbench.gateway.scripted.server") as server:
        try:
            reply = httpx.post(
                f"{server.stdout.readline().strip()}/v1/chat/completions",
                headers={"authorization": "Bearer k"},
                json={"model": "m", "messages": [{"role": "user", "content": "Hi."}]},
                trust_env=False,
            )
        finally:
            server.send_signal(signal.SIGTERM)
    assert reply.json()["choices"][0]["message"]["content"] == "Hello."
