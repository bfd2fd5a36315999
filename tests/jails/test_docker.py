"""What only the Docker jail has. `test_every_jail.py` holds the rest."""

import itertools
import os
import secrets
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import yaml

from pytest_agentbench import CellFault, JailSpec, Unavailable, UserError
from pytest_agentbench.jails.docker import Docker
from pytest_agentbench.jails.docker.container import OWNER_LABEL
from pytest_agentbench.jails.docker.engine import find_engine
from pytest_agentbench.suite.jail import JailSettings
from tests.support.jails import IMAGE, jail_keys, need_docker, processes_with
from tests.support.needs import ROOT
from tests.support.project import echo_task, wait_until

ASK_HOST = ["bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/47801 && head -n 1 <&3"]


@pytest.fixture
def client():
    need_docker()
    with find_engine().connect() as client:
        yield client


@pytest.fixture
def make(client, tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTBENCH_OFFLINE", "1")
    numbers = itertools.count()
    with ExitStack() as stack:

        def make(settings=None, **spec):
            prepared = Docker.prepare(JailSettings(**{"image": IMAGE} | (settings or {})))
            (tmp_path / "work").mkdir(exist_ok=True)
            spec = JailSpec(
                prepared, tmp_path / "work", tmp_path / str(next(numbers)), **{"owner": tmp_path} | spec
            )
            return stack.enter_context(Docker(spec))

        yield make


def greet(connection):
    connection.sendall(b"hello\n")


def owned_under(client, folder):
    found = client.containers(all=True, filters={"label": OWNER_LABEL})
    return [each for each in found if each["Labels"][OWNER_LABEL].startswith(str(folder))]


def test_a_container_is_made_by_the_first_command_and_gone_after_stop(make, client, tmp_path):
    jail = make({"cpus": 0.5})
    assert not owned_under(client, tmp_path)
    quota = jail.run("cat /sys/fs/cgroup/cpu.max /sys/fs/cgroup/cpu/cpu.cfs_quota_us").stdout.split()[0]
    assert (quota, len(owned_under(client, tmp_path))) == ("50000", 1)
    jail.stop()
    assert not owned_under(client, tmp_path)


def test_sweep_removes_only_the_containers_of_dead_owners(make, client, tmp_path):
    for name in ("dead", "alive"):
        make(owner=tmp_path / name).run("true")
    Docker.sweep(lambda owner: owner != tmp_path / "dead")
    assert [each["Labels"][OWNER_LABEL] for each in owned_under(client, tmp_path)] == [
        str(tmp_path / "alive")
    ]


def test_containers_end_when_pytest_is_killed(project, client):
    mark = f"60.{secrets.randbelow(10**9)}"
    project.suite(arms={"A": {"command": f"sleep {mark}"}}, tasks=[echo_task()], jail=jail_keys("docker"))
    with project.start("bench") as process:
        wait_until(lambda: processes_with(mark))
        assert owned_under(client, project.tmp)
        process.send_signal(signal.SIGKILL)
    wait_until(lambda: not owned_under(client, project.tmp), 30)
    assert not processes_with(mark)


def test_auto_takes_docker_and_the_default_image_where_bubblewrap_is_missing(project, client):
    project.env |= {"PATH": str(project.home), "AGENTBENCH_IMAGE": IMAGE}
    project.suite(arms={"A": {"command": "test -e /.dockerenv && echo yes"}}, tasks=[echo_task()])
    run = project.pytest("bench")
    assert run.endings == {"t[A-1]": "passed"}, run
    assert client.inspect_image(IMAGE)["Id"].encode() in run.everything_stored()


def test_files_belong_to_a_user_who_is_not_root(make, monkeypatch):
    jail = make()
    user = os.getuid() or 4321
    if os.getuid() == 0:
        monkeypatch.setattr(os, "getuid", lambda: user)
        os.chown(jail.spec.workspace, user, -1)
    assert jail.run("mkdir made; touch made/file; id -un; touch /etc/file", last=True).stdout == "agent\n"
    assert (jail.spec.workspace / "made/file").stat().st_uid == user


def test_the_manuals_task_is_built_without_its_answers_and_reaches_the_gateway(project, client):
    manual = (ROOT / "docs/docker.md").read_text()
    dockerfile, keys = (
        manual.split(f"```{kind}\n")[1].partition("```")[0] for kind in ("dockerfile", "yaml")
    )
    project.write("bench/t/Dockerfile", dockerfile.replace("python:3.12-bookworm", IMAGE))
    for name in ("solution/a", "validation/a", "secret/a", "data.csv", "ignored"):
        project.write(f"bench/t/{name}", "")
    project.write("bench/t/.dockerignore", "ignored\n.*\n")
    checks = [{"run": "test \"$(cat seen)\" = 'Dockerfile data.csv'"}]
    project.write("bench/t/task.yaml", {"prompt": "Look.", "validation": "secret", "checks": checks})
    project.write("bench/script.yaml", {"rules": [{"steps": [{"say": "hello"}]}]})
    ask = (
        "import os, urllib.request as u; e = os.environ; u.urlopen(u.Request(e['OPENAI_BASE_URL'] + '/models',"
        " headers={'Authorization': 'Bearer ' + e['OPENAI_API_KEY']}))"
    )
    project.suite(
        arms={"A": {"command": f'python3 -c "{ask}" && echo $(ls -A /opt/task) > seen', "model": "m"}},
        models={"m": {"api": "scripted", "script": "script.yaml"}},
        **yaml.safe_load(keys),
    )
    run = project.pytest("bench")
    assert run.endings == {"t[A-1]": "passed"}, run
    built = [image["Id"].encode() for image in client.images("agentbench-build")]
    assert any(name in run.everything_stored() for name in built)


def test_an_image_is_built_once_for_each_content(client, tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM scratch\nCOPY data /data\n")
    settings = JailSettings(dockerfile=tmp_path / "Dockerfile")

    def build(_=None):
        prepared = Docker.prepare(settings)
        return prepared.image, Docker.describe_image(prepared)

    (tmp_path / "data").write_text(secrets.token_hex())
    with ThreadPoolExecutor() as pool:
        (first,) = set(pool.map(build, range(3)))
    os.utime(tmp_path / "data", (0, 0))
    assert build() == first
    (tmp_path / "data").write_text(secrets.token_hex())
    second = build()
    assert not set(first) & set(second)
    for tag, _ in (first, second):
        client.remove_image(tag)


def test_a_build_that_fails_names_its_file_and_step(make, tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM scratch\nCOPY missing /\n")
    with pytest.raises(UserError, match=r"(?s)Dockerfile: its image could not be built.*COPY missing"):
        make({"dockerfile": tmp_path / "Dockerfile"})


def test_a_missing_image_or_engine_says_what_to_do(make, monkeypatch, tmp_path):
    monkeypatch.setenv("AGENTBENCH_IMAGE", "agentbench-test:absent")
    with pytest.raises(Unavailable, match="Run: docker pull agentbench-test:absent"):
        make({"image": None})
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/nothing")
    with pytest.raises(Unavailable, match="Start Docker, or set DOCKER_HOST"):
        Docker.probe()


def test_an_image_with_no_python_gets_its_port_forwarding_from_the_default_image(
    make, client, tmp_path, monkeypatch
):
    (tmp_path / "image").mkdir()
    (tmp_path / "image/Dockerfile").write_text(f"FROM {IMAGE}\nRUN rm /usr/bin/python3\n")
    jail = make({"dockerfile": tmp_path / "image/Dockerfile"}, forwards={"gateway": greet})
    monkeypatch.setenv("AGENTBENCH_IMAGE", "agentbench-test:absent")
    with pytest.raises(CellFault, match=r"jail: the image has no python3.*docker pull"):
        jail.run(ASK_HOST)
    monkeypatch.setenv("AGENTBENCH_IMAGE", IMAGE)
    assert jail.run(ASK_HOST, last=True).stdout == "hello\n"
    assert not owned_under(client, tmp_path)


def test_a_forwarded_port_carries_large_streams_while_another_connection_is_stalled(make):
    def echo(connection):
        while data := connection.recv(2**16):
            connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)

    code = """if True:
        import contextlib, os, socket, threading
        from concurrent.futures import ThreadPoolExecutor
        stalled = socket.create_connection(("127.0.0.1", 47801), timeout=0.5)
        with contextlib.suppress(TimeoutError):
            stalled.sendall(bytes(50_000_000))
        def echoed(_):
            data, forward = os.urandom(1_000_000), socket.create_connection(("127.0.0.1", 47801))
            threading.Thread(target=lambda: (forward.sendall(data), forward.shutdown(socket.SHUT_WR))).start()
            return forward.makefile("rb").read() == data
        print(sum(ThreadPoolExecutor(8).map(echoed, range(8))))
    """
    assert make(forwards={"gateway": echo}).run(["python3", "-c", code], timeout=60).output == "8"


def test_root_that_kills_every_process_keeps_its_container_and_forwarded_ports(make):
    jail = make({"workdir": "/"}, forwards={"gateway": greet})
    jail.run("echo kept > /etc/mark; kill -9 -1")
    wait_until(lambda: jail.run(ASK_HOST).stdout == "hello\n", 20)
    assert jail.run("cat /etc/mark").stdout == "kept\n"


def test_a_writable_container_exchanges_the_home_and_holds_the_disk_limit(make):
    jail = make({"workdir": "/app", "disk": "5m"})
    assert jail.run("echo $HOME $PWD").stdout == "/root /app\n"
    (jail.spec.home / "settings").write_text("given")
    (jail.spec.home / "output").touch()
    jail.run("cp ~/settings ~/output")
    assert (jail.spec.home / "output").read_text() == "given"
    with pytest.raises(CellFault, match=r"resource_limit: .*jail\.disk"):
        jail.run("for i in $(seq 8); do head -c 1000000 /dev/zero > /usr/$i; done; sleep 30")


def test_our_pytest_can_be_verbose_in_an_image_that_has_none(project):
    task = echo_task(fixture={"test_m.py": "def test_it(): pass"}, checks=[{"pytest": "test_m.py -vv"}])
    project.suite(arms={"A": {"command": "true"}}, tasks=[task], jail=jail_keys("docker"))
    run = project.pytest("bench")
    assert run.endings == {"t[A-1]": "passed"}, run
