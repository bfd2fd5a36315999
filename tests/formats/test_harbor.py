import json
import os
import subprocess
from pathlib import Path

import pytest

from pytest_agentbench import UserError
from pytest_agentbench.checks.harbor import rewards_in, score_of
from tests.support.jails import IMAGE, need_docker
from tests.support.needs import lacking

DATASET = {"path": "terminal-bench", "format": "harbor"}
OPEN = {"allow": ["*.test"]}
# As Terminal-Bench 2 spells it. The solution changes the system, and leaves a server for the check.
SERVER = {
    "instruction.md": "<!-- a canary line -->\n# another CANARY\n\nServe /app/page on port 8123.\n",
    "task.toml": """
        version = "1.0"
        [metadata]
        difficulty = "easy"
        category = "system administration"
        tags = ["web", "asyncio"]
        [verifier]
        timeout_sec = 40.0
        [agent]
        timeout_sec = 50.0
        [environment]
        build_timeout_sec = 600.0
        cpus = 1
        memory = "1G"
        storage = "2G"
        """,
    "environment/Dockerfile": f"FROM {IMAGE}\nWORKDIR /app\nCOPY page /app/page\n",
    "environment/page": "hello\n",
    "solution/solve.sh": """\
        #!/bin/bash
        echo installed > /usr/local/share/mark
        python3 -m http.server --bind 127.0.0.1 8123 >/dev/null 2>&1 &
        until (: </dev/tcp/127.0.0.1/8123) 2>/dev/null; do sleep 0.1; done
        exit 3
        """,
    "tests/test.sh": """\
        #!/bin/bash
        if [[ $PWD = /app && $HOME = /root && -f /usr/local/share/mark ]] && python3 /tests/fetch.py
        then echo 1; else echo 0; fi > /logs/verifier/reward.txt
        """,
    "tests/fetch.py": "import urllib.request as u\nassert u.urlopen('http://127.0.0.1:8123/page').read()\n",
}
# As today's Harbor spells it, with another user, an entry point and named rewards.
USERS = {
    "instruction.md": "Write your name to `who`.\n",
    "task.toml": """
        schema_version = "1.4"
        artifacts = []
        [task]
        name = "example/users"
        [agent]
        timeout_sec = 45
        user = "nobody"
        [verifier]
        user = "root"
        env = {WANTED = "nobody"}
        [solution.env]
        FILE = "${FILE:-who}"
        [environment]
        cpus = 0.5
        memory_mb = 512
        storage_mb = 1024
        gpus = 0
        mcp_servers = []
        workdir = "/srv/new"
        network_mode = "no-network"
        env = {SHARED = "yes"}
        healthcheck = {command = "test -e /entered", interval_sec = 0.2}
        """,
    "environment/Dockerfile": f'FROM {IMAGE}\nENTRYPOINT ["sh", "-c", "touch /entered; exec \\"$@\\"", "sh"]\n',
    "solution/solve.sh": 'touch /etc/mark || id -un > "$FILE"\n',
    "tests/test.sh": """\
        #!/usr/bin/env bash
        [ "$(cat /srv/new/who)$SHARED$(id -u)" = "${WANTED}yes0" ] && named=1
        echo "{\\"named\\": ${named:-0}, \\"tidy\\": 1}" > /logs/verifier/reward.json
        """,
}


def with_environment(lines):
    return SERVER | {"task.toml": f"[agent]\ntimeout_sec = 9\n[environment]\n{lines}"}


def test_the_solution_passes_and_an_idle_agent_fails(lay, run_as_documented):
    need_docker()
    lay("terminal-bench/server", SERVER)
    lay("terminal-bench/users", USERS)
    run = run_as_documented("harbor", "--jobs=2", jail={})
    assert {(cell["task"], cell["arm"]): (cell["status"], cell["score"]) for cell in run.cells} == {
        ("server", "oracle"): ("passed", 1),
        ("server", "idle"): ("failed", 0),
        ("users", "oracle"): ("passed", 1),
        ("users", "idle"): ("failed", 0.5),
    }, run


def test_a_planted_reward_is_cleared_and_none_is_an_error(project, lay, run_as_documented):
    need_docker()
    silent = {"tests/test.sh": "echo found: $(ls /tests /logs/verifier)\n", "environment/Dockerfile": None}
    lay("terminal-bench/silent", with_environment(f'docker_image = "{IMAGE}"\nworkdir = "/app"') | silent)
    plant = (
        "cat page ~/note; ls -d /tests /solution; mkdir /tests; touch /tests/conftest.py;"
        " echo 1 > /logs/verifier/reward.txt"
    )
    project.write("bench/note", "from the arm")
    arms = {"plants": {"command": plant, "files": {"~/note": "note"}}}
    run = run_as_documented("harbor", "--arms=plants", arms=arms, jail={})
    assert run.endings == {"silent[plants-1]": "check_error"}, run
    assert "check_error: harbor: It wrote no reward file" in run.output
    stored = run.everything_stored().decode(errors="replace")
    assert "found: /logs/verifier: /tests: fetch.py test.sh" in stored
    assert "hello\\nfrom the arm" in stored
    assert stored.count("No such file") >= 2


def test_a_model_with_tools_works_in_the_tasks_container(project, lay, run_as_documented):
    need_docker()
    lay("terminal-bench/users", USERS)
    project.write("bench/script.yaml", {"rules": [{"steps": [{"shell": "id -un > who"}, {"say": "Done."}]}]})
    models = {"m": {"api": "scripted", "script": "script.yaml"}}
    run = run_as_documented(
        "harbor", "--arms=loop", arms={"loop": {"agent": "tools", "model": "m"}}, models=models
    )
    assert run.endings == {"users[loop-1]": "passed"}, run
    assert "own container" in (run.folder / "report.md").read_text()


def test_it_never_runs_unjailed(lay, run_as_documented):
    lay("terminal-bench/server", SERVER)
    run = run_as_documented("harbor", "--jail=none")
    assert (run.code, "cannot run an image" in run.output) == (4, True), run


def test_with_no_docker_it_does_not_advise_running_unjailed(project, lay):
    lay("terminal-bench/server", SERVER)
    project.suite(arms={"A": {"agent": "idle"}}, datasets=[DATASET])
    project.env["DOCKER_HOST"] = f"unix://{project.root}/absent.sock"
    said = project.agentbench("plan", "bench").output
    assert ("no Docker engine answers" in said, "--jail=none" in said) == (True, False), said


def test_we_read_what_harbors_library_reads(lay, load):
    python = os.environ.get("HARBOR_PYTHON") or lacking('harbor is not installed. Run: eval "$(.ci/formats)"')
    sizes = "memory_mb = 300\nstorage = '512M'\n"
    tasks = {
        "listed": with_environment(sizes + 'network_mode = "allowlist"\nallowed_hosts = ["Files.Test."]'),
        "offline": with_environment(sizes + "allow_internet = false"),
        "server": SERVER,
        "users": USERS,
    }
    folders = [lay(f"terminal-bench/{name}", files) for name, files in tasks.items()]
    reader = Path(__file__).with_name("read_with_harbor.py")
    theirs = json.loads(subprocess.check_output([python, "-I", "-Wignore", reader, *folders]))
    assert theirs == [
        {
            "valid": True,
            "prompt": task.prompt,
            "timeouts": [task.timeout, task.check_timeout],
            "users": [task.jail.user, task.checks[0].user],
            "limits": [task.jail.cpus, task.jail.memory / 2**20, task.jail.disk / 2**20],
            "workdir": task.jail.workdir,
            "env": [task.env, task.checks[0].env],
            "hosts": None if task.jail.allow == ("*.test",) else list(task.jail.allow),
            "folders": [str(task.jail.dockerfile.parent), str(task.validation), str(task.solution)],
        }
        for task in load(DATASET, jail=OPEN)
    ]


def test_metadata_becomes_markers(lay, load):
    lay("terminal-bench/server", SERVER)
    assert load(DATASET)[0].tags == ("easy", "system-administration", "web", "asyncio-task")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (with_environment("gpus = 1"), "'environment.gpus' is not supported"),
        (with_environment("os = 'Windows'"), "environment.os = 'windows' is not supported"),
        (with_environment("[[environment.mcp_servers]]\nname = 'x'"), "transport 'sse' needs 'url'"),
        (with_environment("[[steps]]\nname = 'one'\nagent.user = 'b'"), "another agent.user"),
        (with_environment("mcp_servers = [{name = 'x', url = 'http://a.test/sse'}]"), "that very name"),
        (with_environment("[verifier]\nenvironment_mode = 'separate'"), "'separate' is not supported"),
        (with_environment("[verifier]\nnetwork_mode = 'no-network'"), "verifier.network_mode"),
        (with_environment("env = {KEY = '${OPENAI_API_KEY}'}"), "a variable of the host"),
        (with_environment("memroy_mb = 1"), "Did you mean 'memory_mb'"),
        (with_environment("cpus = one"), "not valid TOML.*line 4"),
        (with_environment("allow_internet = true"), r'jail.allow, or \["\*"\]'),
        (with_environment("network_mode = 'allowlist'\nallowed_hosts = ['a.test']"), r'Add \["a.test"\]'),
        (SERVER | {"tests/test.sh": "apt-get -y install curl\n"}, "runs 'apt-get -y install'.*jail.allow"),
        (SERVER | {"tests/test.sh": b"#!/bin/bash\r\ntrue\r\n"}, "CRLF"),
        (SERVER | {"environment/docker-compose.yaml": ""}, "lists 'services'"),
        (SERVER | {"environment/Dockerfile": None}, "it has no image"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_what_cannot_be_honoured_is_named_and_can_be_left_out(lay, load, files, message):
    lay("terminal-bench/odd", files)
    lay("terminal-bench/server", SERVER)
    with pytest.raises(UserError, match=f"odd/.*{message}"):
        load(DATASET)
    assert [task.id for task in load(DATASET | {"exclude": ["odd"]})] == ["server"]


@pytest.mark.parametrize(
    ("name", "text", "reward"),
    [
        ("reward.txt", " 0.25\n", 0.25),
        ("reward.json", '{"reward": 1, "seconds": 9}', 1),
        ("reward.json", '{"a": 1, "b": 0}', 0.5),
        *[("reward.txt", text, None) for text in ("", "nan", "passed")],
        *[("reward.json", text, None) for text in ("{}", "[1]", '{"reward": "1"}', '{"a": 1e999}')],
    ],
)
def test_a_reward_is_a_finite_number(name, text, reward):
    found = rewards_in(name, text)
    assert (found and score_of(found)) == reward
