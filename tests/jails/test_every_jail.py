"""What every jail does alike. Each hostile command stops by itself a little past its limit."""

import http.server
import itertools
import os
import secrets
import threading
from contextlib import ExitStack

import pytest

from pytest_agentbench import CellFault, JailSpec
from pytest_agentbench.jails.proxy import AllowListProxy
from pytest_agentbench.plugin.builtin import pytest_agentbench_jails
from pytest_agentbench.suite.jail import JailSettings
from tests.support.jails import ALL, ISOLATED, jail_keys, processes_with, unique_seconds
from tests.support.project import wait_until

everywhere = pytest.mark.parametrize("kind", ALL)
isolated = pytest.mark.parametrize("kind", ISOLATED)
FETCH = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1], timeout=10).read().decode())"


@pytest.fixture
def make(kind, tmp_path):
    numbers = itertools.count()
    with ExitStack() as stack:

        def make(limits=None, **spec):
            jail = pytest_agentbench_jails()[kind]
            settings = jail.prepare(JailSettings(**jail_keys(kind), **limits or {}))
            (tmp_path / "work").mkdir(exist_ok=True)
            scratch = tmp_path / f"jail-{next(numbers)}"
            return stack.enter_context(
                jail(JailSpec(settings, tmp_path / "work", scratch, owner=tmp_path, **spec))
            )

        yield make


@pytest.fixture
def server():
    class Hello(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"hello from the host")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hello) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{running.server_port}"
        running.shutdown()


@everywhere
@pytest.mark.parametrize("last", [False, True])
def test_passes_streams_and_the_exit_code(make, last):
    done = make().run("cat; printf 'bad \\377' >&2; exit 3", stdin="é" * 600_000, last=last)
    assert (done.returncode, done.stdout, done.stderr) == (3, "é" * 600_000, "bad \ufffd")


@everywhere
@pytest.mark.parametrize("last", [False, True])
def test_a_list_is_not_read_by_a_shell(make, last):
    jail = make()
    assert jail.run(["printf", "%s", "$HOME; `id` *"], last=last).stdout == "$HOME; `id` *"
    assert jail.run(["no-such-program"], last=last).returncode == 127
    assert jail.run("kill -9 $$", last=last).returncode == 137


@everywhere
def test_files_stay_and_belong_to_the_user(make):
    jail = make()
    jail.run("echo one > /workspace/a; echo two > ~/b", last=True)
    assert jail.run("cat a ~/b").stdout == "one\ntwo\n"
    jail.close()
    assert (jail.spec.workspace / "a").stat().st_uid == os.getuid()


@isolated
def test_the_loader_has_its_list_of_libraries(make):
    """Without it, a program does not find those in /usr/local/lib."""
    assert "libc.so" in make().run(["/sbin/ldconfig", "-p"], last=True).stdout


@everywhere
def test_has_none_of_the_hosts_variables(make, monkeypatch):
    monkeypatch.setenv("PLANTED", "planted-value")
    seen = make(env={"GIVEN": "yes"}).run("env").stdout
    assert "GIVEN=yes" in seen
    assert "planted-value" not in seen


@everywhere
@pytest.mark.parametrize("last", [False, True])
def test_nothing_outlives_a_timeout(make, last):
    mark = unique_seconds()
    jail = make()
    command = f"setsid sh -c \"trap '' TERM; touch left; sleep {mark}\" & echo begun; sleep {mark}"
    done = jail.run(command, timeout=2, last=last)
    jail.stop()
    assert (done.timed_out, done.stdout) == (True, "begun\n")
    assert (jail.spec.workspace / "left").exists()
    assert not processes_with(mark)


@everywhere
@pytest.mark.parametrize("last", [False, True])
def test_a_child_that_holds_the_pipe_is_not_waited_for(make, last):
    done = make().run("sleep 60 & echo done", timeout=30, last=last)
    assert (done.timed_out, done.stdout) == (False, "done\n")


@everywhere
def test_a_command_that_times_out_leaves_a_service_alive(make):
    jail = make()
    port = 20000 + secrets.randbelow(9000)
    jail.run(f"python3 -m http.server --bind 127.0.0.1 {port} >/dev/null 2>&1 &")
    wait_until(lambda: jail.listening(port))
    assert jail.run("sleep 20", timeout=0.2).timed_out
    assert jail.listening(port)
    jail.stop()
    assert not jail.listening(port)


@everywhere
@pytest.mark.parametrize(
    ("limits", "command"),
    [
        ({"memory": "100m"}, "python3 -c \"import time; x = b'x' * 250_000_000; time.sleep(10)\""),
        ({"processes": 20}, "for i in $(seq 40); do sleep 10 & done; wait"),
        ({"disk": "5m"}, "for i in $(seq 8); do head -c 1000000 /dev/zero > $TMPDIR/$i; done; sleep 10"),
        ({"files": 50}, "touch $(seq 80); sleep 10"),
        ({"output": "1m"}, "head -c 1000000000 /dev/zero"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
@pytest.mark.parametrize("last", [False, True])
def test_passing_a_limit_names_it(make, limits, command, last):
    with pytest.raises(CellFault, match=rf"resource_limit: .*jail\.{next(iter(limits))}"):
        make(limits).run(command, last=last)


@everywhere
def test_a_forwarded_port_leads_to_the_host(make):
    def forward(connection):
        connection.recv(4096)
        connection.sendall(b"HTTP/1.0 200 OK\r\n\r\nfrom the host")

    jail = make(forwards={"gateway": forward})
    assert jail.run(["python3", "-c", FETCH, jail.address("gateway")]).stdout == "from the host\n"


@isolated
def test_cannot_reach_the_hosts_loopback(make, server):
    done = make().run(["python3", "-c", FETCH, f"http://{server}/"])
    assert "refused" in done.stderr


@isolated
def test_reaches_only_listed_hosts_and_logs_each(make, server):
    log = []
    port = server.partition(":")[2]
    fetch = ["python3", "-c", FETCH, f"http://{server}/"]
    direct = {"NO_PROXY": "", "no_proxy": ""}
    assert (
        "hello"
        in make(forwards={"proxy": AllowListProxy([server], log.append)}).run(fetch, env=direct).stdout
    )
    for rules in (["127.0.0.1"], ["other.invalid"], [f"*:{port}"]):
        assert (
            "403" in make(forwards={"proxy": AllowListProxy(rules, log.append)}).run(fetch, env=direct).stderr
        )
    assert log == [f"allowed {server}", *[f"refused {server}"] * 3]


@isolated
def test_tunnels_through_the_proxy(make, server):
    code = (
        "import http.client, os, sys; c = http.client.HTTPConnection(os.environ['https_proxy'][7:]);"
        "c.set_tunnel(sys.argv[1]); c.request('GET', '/'); print(c.getresponse().read())"
    )
    jail = make(forwards={"proxy": AllowListProxy([server], lambda _: None)})
    assert "hello from the host" in jail.run(["python3", "-c", code, server]).stdout


@isolated
def test_mounts_and_the_inbox_are_read_only(make, tmp_path):
    (tmp_path / "shown").mkdir()
    (tmp_path / "shown/a").write_text("seen")
    jail = make(mounts={"/agent": tmp_path / "shown"})
    assert jail.run("cat /agent/a").stdout == "seen"
    assert jail.run("touch /agent/b || touch /agentbench/b || mount -o remount,rw /agent").returncode


@isolated
def test_hides_a_folder_under_one_that_it_shows(make, tmp_path):
    for name in ("shown/open/a", "shown/suite/answer"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    jail = make(mounts={"/agent": tmp_path / "shown"}, hidden=[tmp_path / "shown/suite"])
    assert jail.run("find /agent -type f").stdout == "/agent/open/a\n"


@isolated
def test_sees_only_its_own_processes_and_has_no_privileges(make):
    jail = make()
    assert "pytest" not in jail.run("cat /proc/[0-9]*/cmdline").stdout
    status = dict(
        line.split(":\t", 1)
        for line in jail.run("cat /proc/self/status").stdout.splitlines()
        if ":\t" in line
    )
    assert status["NoNewPrivs"] == "1"
    assert not int(status["CapEff"], 16) & (1 << 21 | 1 << 13 | 1 << 12)  # SYS_ADMIN, NET_RAW, NET_ADMIN


@everywhere
def test_a_closed_jail_runs_nothing(make):
    jail = make()
    jail.close()
    with pytest.raises(CellFault, match="has ended"):
        jail.run("true")
