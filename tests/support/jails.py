"""The kinds of jail that one shared set of tests must pass in."""

import os
import secrets
import subprocess
from functools import cache

import psutil
import pytest

from pytest_agentbench.errors import Unavailable
from pytest_agentbench.jails.docker.engine import find_engine
from tests.support.needs import lacking, need_program, not_quick

ISOLATED = ["bubblewrap", "docker"]
ALL = [*ISOLATED, "none"]
IMAGE = "agentbench-test:bookworm"


def jail_keys(kind):
    """A suite's `jail` for this kind."""
    not_quick()
    if kind == "bubblewrap":
        need_program("bwrap")
    if kind == "docker":
        need_docker()
        return {"kind": kind, "image": IMAGE}
    return {"kind": kind}


def need_docker():
    not_quick()
    if os.environ.get("AGENTBENCH_TEST_NO_DOCKER"):
        pytest.skip("the kernel refuses a Docker engine")
    if not _has_image():
        lacking(f'no Docker engine has {IMAGE}. Run: eval "$(.ci/docker)"')


def need_compose():
    if subprocess.run([need_program("docker"), "compose", "version"], capture_output=True).returncode:
        lacking('Docker Compose is not installed. Run: eval "$(.ci/formats)"')


@cache
def _has_image():
    try:
        with find_engine().connect() as client:
            return bool(client.images(IMAGE))
    except Unavailable:
        return False


def processes_with(word):
    found = psutil.process_iter(["cmdline", "status"])
    return [p for p in found if word in " ".join(p.info["cmdline"] or ()) and p.info["status"] != "zombie"]


def unique_seconds():
    """A time to sleep for, by which `processes_with` finds no process of another test."""
    return f"30.{secrets.randbelow(10**9):09}"
