import hashlib
import json
import os
import shutil
import socket
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from pytest_agentbench import UserError
from pytest_agentbench.jails.docker.engine import find_engine
from tests.formats.harbor_tasks import PREBUILT, SERVICES, SKILLS, TASKS, downloading
from tests.support.jails import IMAGE, need_compose, need_docker
from tests.support.needs import need_program, thorough

DATASET = {"path": "terminal-bench", "format": "harbor", "prebuilt": True}
SCRIPTED = {"m": {"api": "scripted", "script": "script.yaml"}}


@pytest.fixture
def packages(lay):
    """The address of an apt repository on loopback. A jail keeps 127.0.0.1 to itself."""
    control = "Package: checker\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: checks\n"
    folder = lay(
        ".apt", {"p/DEBIAN/control": control, "p/usr/bin/checker": "#!/bin/sh\ngrep -qx 5 /app/sum\n"}
    )
    (folder / "p/usr/bin/checker").chmod(0o755)
    subprocess.run(
        [need_program("dpkg-deb"), "-b", "p", "checker.deb"], cwd=folder, check=True, capture_output=True
    )
    content = (folder / "checker.deb").read_bytes()
    listing = (
        f"Filename: ./checker.deb\nSize: {len(content)}\nSHA256: {hashlib.sha256(content).hexdigest()}\n"
    )
    (folder / "Packages").write_text(control + listing)
    with ThreadingHTTPServer(("127.0.0.2", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.2:{server.server_port}"
        server.shutdown()


def scores(run):
    return {(cell["task"], cell["arm"]): cell["score"] for cell in run.cells}


def test_a_check_installs_its_tools_through_the_allowed_host(lay, run_as_documented, packages):
    need_docker()
    lay("terminal-bench/sum", downloading(packages))
    run = run_as_documented("harbor", "--arms=oracle", jail={"allow": [packages]})
    assert run.endings == {"sum[oracle-1]": "passed"}, run
    assert b"Setting up checker" in run.everything_stored()


def test_a_model_gets_the_mcp_servers_of_compose_services_and_the_skills(project, lay, run_as_documented):
    need_docker()
    need_compose()
    lay("terminal-bench/services", SERVICES)
    steps = [{"call": f"sign_{transport}"} for transport in ("http", "sse", "stdio")]
    on_host = socket.create_server(("", 0))
    # The first address of a Docker network is usually this machine's.
    knock = f": </dev/tcp/$(hostname -i | cut -d. -f1-3).1/{on_host.getsockname()[1]}"
    look = {"shell": f"timeout 1 bash -c '{knock}'; echo knocked: $?"}
    project.write(
        "bench/script.yaml", {"rules": [{"system": "triplicate", "steps": [*steps, look, {"say": "Done."}]}]}
    )
    arms = {"loop": {"agent": "tools", "model": "m"}}
    with on_host:
        run = run_as_documented("harbor", "--arms=loop", arms=arms, models=SCRIPTED, jail={})
    assert run.endings == {"services[loop-1]": "passed"}, run
    assert b"knocked: 124" in run.everything_stored(), "the services' network leads to this machine"
    with find_engine().connect() as client:
        found = [*client.containers(all=True), *client.networks(), *(client.volumes()["Volumes"] or ())]
    assert str(project.tmp) not in str([each["Labels"] for each in found])


def test_each_step_is_a_new_conversation_and_a_low_reward_ends_them(lay, run_as_documented):
    need_docker()
    lay("terminal-bench/steps", TASKS["steps-mean"][0])
    arms = {
        "notes": {
            "command": "touch $(cat); echo $AGENTBENCH_TURN $(cat $AGENTBENCH_HISTORY_FILE) $(ls /tests)"
        }
    }
    run = run_as_documented("harbor", "--arms=notes,idle", arms=arms, jail={})
    assert scores(run) == {("steps", "notes"): 0.75, ("steps", "idle"): 0.5}, run
    assert [cell["metrics"] for cell in run.cells] == [{"reward_tidy": 1}] * 2
    assert run.everything_stored().count(b'"role": "agent", "text": "1 []\\n"') == 3
    assert "check_failed: steps: first: 0.5; second: not reached" in run.output


@thorough
def test_each_step_has_a_timeout_of_its_own(lay, run_as_documented):
    need_docker()
    lay("terminal-bench/steps", TASKS["steps-final"][0])
    arms = {"steady": {"command": "sleep 2.5"}, "stuck": {"command": "! grep -q two || sleep 60"}}
    run = run_as_documented("harbor", "--arms=steady,stuck", arms=arms, jail={}, defaults={"timeout": 4.5})
    assert run.endings == {"steps[steady-1]": "check_failed", "steps[stuck-1]": "timeout"}, run


@thorough
@pytest.mark.parametrize(("agent", "program"), [("claude-code", "claude"), ("pi", "pi")])
def test_a_program_finds_the_skills(project, lay, run_as_documented, agent, program):
    need_docker()
    need_program(program)
    lay("terminal-bench/skills", SKILLS)
    project.write("bench/script.yaml", {"rules": [{"steps": [{"say": "Done."}]}]})
    run = run_as_documented("harbor", "--arms=A", arms={"A": {"agent": agent, "model": "m"}}, models=SCRIPTED)
    assert "How Oslo greets." in next(run.folder.rglob("requests.jsonl")).read_text(), run


def test_the_prebuilt_image_is_taken_when_asked_for(lay, load):
    lay("terminal-bench/prebuilt", PREBUILT)
    (asked,), (built,) = load(DATASET), load(DATASET | {"prebuilt": False})
    assert (asked.jail.image, asked.jail.dockerfile, asked.fixture) == (IMAGE, None, None)
    assert built.jail.dockerfile.name == "Dockerfile"


def test_all_that_cannot_be_honoured_are_listed_with_the_line_to_paste(lay, load):
    need_compose()

    def composed(**keys):
        return SKILLS | {"environment/docker-compose.yaml": {"services": {"db": {"image": "db", **keys}}}}

    tasks = {
        "gpu-1": SKILLS | {"task.toml": "environment.gpus = 1"},
        "gpu-2": SKILLS | {"task.toml": "environment.gpus = 2"},
        "host": composed(privileged=True, network_mode="host", volumes=["../tests:/tests"]),
        "leaks": composed(env_file="../../.env"),
        "variable": composed(environment=["KEY=${SOME_KEY}"]),
        "known": {"task.toml": "broken"},
        "fine": composed(ports=["80:80"], volumes=["${HOST_VERIFIER_LOGS_PATH}:${ENV_VERIFIER_LOGS_PATH}"]),
    }
    for name, files in tasks.items():
        lay(f"terminal-bench/{name}", files)
    with pytest.raises(UserError) as raised:
        load(DATASET | {"exclude": "known"})
    head, gpu, host, leaks, variable, _, line = str(raised.value).split("\n")
    assert head.endswith("5 of this dataset's 6 tasks cannot be run:")
    assert gpu.endswith("gpu-1/task.toml: 'environment.gpus' is not supported. Likewise: gpu-2.")
    assert all(
        part in host for part in ("'privileged'", "'network_mode: host'", "host/tests outside its folder")
    )
    assert "env_file ../../.env outside" in leaks
    assert "${SOME_KEY} is a variable of the host" in variable
    assert [task.id for task in load(DATASET | yaml.safe_load(line))] == ["fine"]


def test_the_line_to_paste_tells_folders_of_one_name_apart(lay, load):
    tasks = {
        "a/task": SKILLS | {"instruction.md": None},
        "b/task": SKILLS,
        "c/task": SKILLS,
        "untested": SKILLS | {"tests/test.sh": None},
    }
    for name, files in tasks.items():
        lay(f"terminal-bench/{name}", files)
    with pytest.raises(UserError) as raised:
        load(DATASET)
    _, unprompted, twin, untested, _, line = str(raised.value).split("\n")
    assert "a/task/instruction.md: cannot read" in unprompted
    assert "c/task: the id 'task' is also used at" in twin
    assert "untested/tests/test.sh: cannot read" in untested
    (kept,) = load(DATASET | yaml.safe_load(line))
    assert kept.validation.match("b/task/tests")


@thorough
def test_harbor_itself_gives_the_same_rewards(project, lay, run_as_documented, packages):
    need_docker()
    need_compose()
    tasks = TASKS | {"sum": (downloading(packages), 1, 0)}
    for name, (files, _, _) in tasks.items():
        lay(f"terminal-bench/{name}", files)
    ours = scores(run_as_documented("harbor", datasets=[DATASET], jail={"allow": [packages]}))
    assert ours == {
        (name, arm): task[at] for name, task in tasks.items() for at, arm in ((1, "oracle"), (2, "idle"))
    }

    # Harbor has no proxy. On the host's network, its container finds the same server.
    lay(
        "terminal-bench/sum",
        {"environment/docker-compose.yaml": {"services": {"main": {"network_mode": "host"}}}},
    )
    venv = project.root / ".harbor"
    subprocess.run([need_program("uv"), "venv", "-q", "-p", os.environ["HARBOR_PYTHON"], venv], check=True)
    subprocess.run([shutil.which("uv"), "pip", "install", "-q", "-p", venv, "harbor==0.26.*"], check=True)
    env = project.env | {
        "HARBOR_TELEMETRY": "0",
        "DOCKER_BUILDKIT": "0",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    }
    theirs = {}
    for arm, agent in {"oracle": "oracle", "idle": "nop"}.items():
        command = [
            *("unshare", "--net"),  # It needs only Docker's socket.
            venv / "bin/harbor",
            "run",
            "-p",
            "bench/terminal-bench",
            "-a",
            agent,
            "-n",
            "2",
            "--job-name",
            arm,
        ]
        subprocess.run([*command, "--yes", "--no-delete"], cwd=project.root, env=env, check=True)
        for file in project.root.glob(f"jobs/{arm}/*/result.json"):
            result = json.loads(file.read_text())
            assert result["verifier_result"], result["exception_info"]
            theirs[result["task_name"], arm] = result["verifier_result"]["rewards"]["reward"]
    assert theirs == ours
