"""What a test needs from the machine. A lack is a skip for a contributor, and a failure in CI."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def lacking(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


def not_quick():
    """Skips the test under `make quick`. Whatever needs a pytest session, a jail, a program or data calls this."""
    if os.environ.get("AGENTBENCH_QUICK"):
        pytest.skip("it is not quick")


def need_program(name):
    not_quick()
    return shutil.which(name) or lacking(f"{name} is not installed")


def need_data(name):
    not_quick()
    path = ROOT.parent / "shared" / "data" / name
    return path if path.exists() else lacking(f"../shared/data/{name} is not there")


IS_THOROUGH = bool(os.environ.get("AGENTBENCH_THOROUGH"))
thorough = pytest.mark.skipif(not IS_THOROUGH, reason="set AGENTBENCH_THOROUGH=1")
