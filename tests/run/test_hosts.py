"""Workers on two other hosts: network namespaces, that see neither the project nor the run."""

import os
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager, suppress

import execnet
import psutil
import pytest

from pytest_agentbench import read_results
from tests.run.test_resume import count, spent
from tests.support.needs import lacking, need_program, thorough
from tests.support.project import echo_task, finish, wait_until
from tests.support.upstream import KEY_VARIABLE, Upstream

ASK = """
import json, os, urllib.request as web
body = json.dumps({"model": os.environ["AGENTBENCH_MODEL"], "messages": [{"role": "user", "content": "Hi"}]})
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
reply = json.load(web.urlopen(web.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body.encode(), headers)))
open("made", "w").write("by the agent")
print(reply["choices"][0]["message"]["content"])
"""


def ip(words):
    return subprocess.run(["ip", *words.split()], capture_output=True).returncode


def socket_server(project, address):
    """The command that serves on port 8888, and the start of the `--tx` that reaches it."""
    script = os.path.join(os.path.dirname(execnet.__file__), "script", "socketserver.py")
    return f"exec {sys.executable} -u {script} {address}:8888", f"socket={address}:8888"


def ssh_server(project, address):
    key = project.home / f"key-{address}"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    server = (
        f"mount -t tmpfs none /run; mkdir /run/sshd; exec {need_program('sshd')} -D -f /dev/null -h {key}"
        f" -o ListenAddress={address}:8888 -o AuthorizedKeysFile={key}.pub -o StrictModes=no"
        f" -o 'SetEnv=HOME={project.home} TMPDIR={project.tmp}'"
    )
    client = (
        f"-F none -p 8888 -i {key} -o UserKnownHostsFile={key}.known -o StrictHostKeyChecking=no {address}"
    )
    return server, f"ssh={client}//python={sys.executable}"


@contextmanager
def host(project, number, serve):
    name, net = f"ab{os.getpid()}h{number}", f"10.213.{os.getpid() % 100 * 2 + number}"
    if ip(f"netns add {name}"):
        lacking("network namespaces need root")
    server = None
    try:
        ip(f"link add {name} type veth peer name eth0 netns {name}")
        for step in (f"addr add {net}.1/30 dev {name}", f"link set {name} up"):
            ip(step)
        for step in (f"addr add {net}.2/30 dev eth0", "link set eth0 up", "link set lo up"):
            ip(f"-n {name} {step}")
        private = "; ".join(f"mount -t tmpfs none {path}" for path in (project.root, project.tmp))
        script, address = serve(project, f"{net}.2")
        command = ["ip", "netns", "exec", name, "sh", "-c", f"{private}; {script}"]
        env = {key: value for key, value in project.env.items() if key != KEY_VARIABLE}
        server = subprocess.Popen(command, cwd="/", env=env, stdout=subprocess.DEVNULL)
        wait_until(lambda: b":22B8" in open(f"/proc/{server.pid}/net/tcp", "rb").read())  # noqa: SIM115
        yield name, f"{address}//chdir={project.tmp}/work"
    finally:
        if server:
            for child in psutil.Process(server.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            server.kill()
            server.wait()
        ip(f"link delete {name}")
        ip(f"netns delete {name}")


@pytest.mark.parametrize(
    ("serve", "cut"),
    [
        (socket_server, True),
        (ssh_server, False),
        pytest.param(socket_server, False, marks=thorough),
        pytest.param(ssh_server, True, marks=thorough),
    ],
)
def test_two_hosts_share_one_budget_and_one_journal(project, serve, cut):
    need_program("ip")
    if serve is ssh_server and not os.environ.get("AGENTBENCH_THOROUGH"):
        pytest.skip("it needs openssh-server, and AGENTBENCH_THOROUGH=1")
    out = project.root / "runs/out"
    project.env["AGENTBENCH_HOST_TIMEOUT"] = "6"
    with (
        Upstream({"say": "yes", "delay": 0.1}) as upstream,
        host(project, 0, serve) as one,
        host(project, 1, serve) as two,
    ):
        project.env[KEY_VARIABLE] = upstream.key
        arms = {"A": {"command": ["python3", "-c", ASK], "model": "paid"}}
        project.suite(
            models={"paid": upstream.model()}, arms=arms, tasks=[echo_task(fixture={"a": "a"})], trials=24
        )
        process = project.start(
            project.root / "bench",
            "--dist=load",
            "--rsyncdir=bench",
            f"--tx={one[1]}",
            f"--tx={two[1]}",
            "--budget=1",
            f"--run-dir={out}",
        )
        wait_until(lambda: count(out, "results") >= 12 or process.poll() is not None)
        if cut:
            ip(f"-n {two[0]} link set eth0 down")
        run = finish(process, out)
        assert run.code == 0, run.output
        assert Counter(run.endings.values()) == {"passed": 24}
        assert 0 < upstream.tally.cost == spent(out)
    assert ("crashed" in run.output or "node down" in run.output) == cut
    results = read_results(out)
    for cell in results.cells:
        assert "by the agent" in (results.evidence(cell) / "changes.diff").read_text()
        assert (results.evidence(cell) / "requests.jsonl").exists()
    assert project.agentbench("show", out, "t[A-24]", "--workspace=back").code == 0
    assert sorted(os.listdir(project.root / "back")) == ["a", "made"]


def test_a_remote_worker_uses_a_scripted_model_whose_file_it_has_elsewhere(project):
    need_program("ip")
    project.write("bench/script.yaml", {"rules": [{"steps": ["yes"]}]})
    models = {"m": {"api": "scripted", "script": "script.yaml"}}
    project.suite(models=models, arms={"A": {"agent": "chat", "model": "m"}}, tasks=[echo_task()])
    with host(project, 0, socket_server) as (_, address):
        run = project.pytest(project.root / "bench", "--dist=load", "--rsyncdir=bench", f"--tx={address}")
    assert run.endings == {"t[A-1]": "passed"}, run
