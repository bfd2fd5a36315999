"""Images are named by `plan`, and fetched once, before any cell."""

import gzip
import hashlib
import io
import json
import re
import secrets
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from docker.errors import NotFound

from pytest_agentbench.jails.docker import images
from pytest_agentbench.jails.docker.engine import find_engine
from tests.formats.harbor_tasks import PREBUILT
from tests.support.jails import IMAGE, need_docker
from tests.support.project import echo_task, wait_until

IDLE = {"A": {"agent": "idle"}}
_TYPE = "application/vnd.docker."


def sha(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


@pytest.fixture
def may_finish():
    """While this is cleared, the registry holds back the second half of the layer."""
    event = threading.Event()
    event.set()
    return event


@pytest.fixture
def registry(may_finish):
    """The name of an empty image on a registry on loopback, and how often its layer was asked for."""
    need_docker()
    tar, asked = io.BytesIO(), []
    with tarfile.open(fileobj=tar, mode="w") as archive:
        archive.addfile(tarfile.TarInfo(secrets.token_hex(8)))
    layer = gzip.compress(tar.getvalue())
    rootfs = {"type": "layers", "diff_ids": [sha(tar.getvalue())]}
    config = json.dumps({"architecture": "amd64", "os": "linux", "rootfs": rootfs, "config": {}}).encode()
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{_TYPE}distribution.manifest.v2+json",
        "config": {
            "mediaType": f"{_TYPE}container.image.v1+json",
            "size": len(config),
            "digest": sha(config),
        },
        "layers": [
            {"mediaType": f"{_TYPE}image.rootfs.diff.tar.gzip", "size": len(layer), "digest": sha(layer)}
        ],
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(last := self.path.rpartition("/")[2])
            body = {sha(layer): layer, sha(config): config}.get(last) or json.dumps(manifest).encode()
            self.send_response(200)
            self.send_header("Content-Type", manifest["mediaType"])
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2])
            if body == layer:
                may_finish.wait()
            self.wfile.write(body[len(body) // 2 :])

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield (name := f"127.0.0.1:{server.server_port}/empty:1"), lambda: asked.count(sha(layer))
        server.shutdown()
    with find_engine().connect() as client, suppress(NotFound):
        client.remove_image(name)


def test_plan_names_what_is_missing_and_fetches_nothing(project, registry):
    name, downloads = registry
    for file, text in (PREBUILT | {"environment/new": secrets.token_hex(8)}).items():
        project.write(f"bench/set/one/{file}", text)
    tasks = [
        echo_task("pulled", jail={"image": name}),
        echo_task("inside", jail={"image": IMAGE}, needs=["sh", "absent-cmake"]),
        *(echo_task(f"go-{number}", needs=["sh", "absent-go"]) for number in range(2)),
    ]
    project.suite(
        models={"m": {"api": "scripted"}},
        arms=IDLE | {"B": {"agent": "codex", "model": "m", "program": "./absent-codex"}},
        tasks=tasks,
        datasets=[{"path": "set", "format": "harbor"}],
    )
    run = project.agentbench("plan", "bench")
    for line in (
        "for arm 'B': .*no program at './absent-codex'",
        "1 task of bench would be skipped, for want of absent-cmake. Install it in the image.",
        "2 tasks of bench would be skipped, for want of absent-go. Install it system-wide.",
        f"bench needs 2 images, .*:\n  pull {name}\n  build bench/set/one/environment/Dockerfile",
        "For 1 task of bench: .*'prebuilt: true'",
    ):
        assert re.search(line, run.output), run
    assert (run.code, downloads()) == (0, 0)


def test_an_image_is_pulled_once_before_the_first_cell(project, registry):
    name, downloads = registry
    del project.env["AGENTBENCH_OFFLINE"]
    tasks = [
        echo_task(f"t{number}", checks="none", jail={"image": name, "cpus": number}) for number in (1, 2)
    ]
    project.suite(arms=IDLE, tasks=tasks)
    run = project.pytest("bench", "--jobs=2")
    assert (run.code, downloads(), run.output.count("image 1 of 1")) == (0, 1, 1), run
    assert run.output.index(f"image 1 of 1: pull {name}") < run.output.index("2 tasks under A")


def test_a_long_pull_says_how_far_it_is(registry, may_finish, monkeypatch, tmp_path):
    monkeypatch.setattr(images, "_PROGRESS_SECONDS", 0)
    monkeypatch.setenv("AGENTBENCH_CACHE", str(tmp_path))
    monkeypatch.delenv("AGENTBENCH_OFFLINE", raising=False)
    may_finish.clear()  # Docker tells only the latest state, so it may never tell of a quick download.
    with redirect_stderr(io.StringIO()) as said, ThreadPoolExecutor() as pool:
        pulled = pool.submit(images.pinned_image, registry[0])
        try:
            wait_until(lambda: "downloaded 0 of at least 0 MB" in said.getvalue())
        finally:
            may_finish.set()
    assert pulled.result().startswith("sha256:")


def test_a_full_disk_stops_the_run_with_its_cause(project):
    need_docker()
    project.write("bench/Dockerfile", f"FROM {IMAGE}\nRUN cp /bin/sh /dev/full\n")
    project.suite(arms=IDLE, tasks=[echo_task(jail={"dockerfile": "Dockerfile"})])
    run = project.pytest("bench")
    assert run.code == 4, run
    assert "a disk became full while Docker was building this image. No cell has run" in run.output
