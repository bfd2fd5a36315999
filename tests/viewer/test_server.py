import shutil

import httpx2
import psutil
import pytest

from tests.support.pages import run_info, stored
from tests.support.results import results_of


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_the_command_prints_its_address_and_listens_on_loopback_alone(project, runs):
    with project.start("view", runs, module="pytest_agentbench") as process:
        try:
            url = process.stdout.readline().split()[4]
            (listening,) = psutil.Process(process.pid).net_connections()
            assert url.startswith(f"http://127.0.0.1:{listening.laddr.port}/")
            assert listening.laddr.ip == "127.0.0.1"
            taken = project.agentbench("view", runs, "--port", listening.laddr.port)
            assert (taken.code, "Give another" in taken.output) == (4, True), taken
        finally:
            process.terminate()


@pytest.mark.parametrize("host", ["example.com", "127.0.0.1.example.com", "localhost@example.com", ""])
def test_a_foreign_host_is_refused(serve, runs, host):
    assert httpx2.get(serve(runs), headers={"Host": host}).status_code == 403


@pytest.mark.parametrize("path", ["/", "/run?run=first", "/guess/", "/é/"])
def test_another_user_who_finds_the_port_sees_nothing(serve, runs, path):
    url = httpx2.URL(serve(runs))
    refused = httpx2.get(url.join(path))
    assert (refused.status_code, url.path in refused.text) == (403, False)


def test_it_only_reads(serve, runs):
    url, before = serve(runs), contents(runs)
    for path in ("", "run?run=second&baseline=first", "grid?run=first&suite=demo", "task?suite=demo&task=t0"):
        assert httpx2.get(url + path).status_code == 200
    assert httpx2.post(url).status_code == httpx2.delete(url + "run?run=first").status_code == 501
    assert contents(runs) == before


def test_nothing_outside_the_runs_is_served(serve, tmp_path):
    outside = stored(tmp_path / "outside", results_of({"A": "P"}, run=run_info(1)), said=lambda _: "secret")
    info = run_info(2, baseline=str(outside))
    inside = stored(tmp_path / "runs/inside", results_of({"A": "P"}, run=info))
    (tmp_path / "runs/link").symlink_to(outside)
    for name in ("transcript.jsonl", "changes.diff"):
        (own,), (foreign,) = inside.rglob(name), outside.rglob(name)
        own.unlink()
        own.symlink_to(foreign)
    url, cell = serve(tmp_path / "runs"), "cell?suite=demo&task=t0&trial=1&"
    for name in ("link", "../outside", outside):
        assert httpx2.get(f"{url}{cell}arm=A&run={name}").status_code == 404
    for path in (
        "inside/journal.sqlite",
        f"{cell}arm=baseline.A&run=inside",
        "run",
        "changes?run=inside&after=x",
    ):
        assert httpx2.get(url + path).status_code == 404
    assert "secret" not in httpx2.get(f"{url}{cell}arm=A&run=inside").text
    shutil.rmtree(inside / "cells")
    (inside / "cells").symlink_to(outside / "cells")
    assert httpx2.get(f"{url}{cell}arm=A&run=inside").status_code == 404
