"""What a test needs from the machine. A lack is a skip for a contributor, and a failure in CI."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def lacking(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


def need_program(name):
    return shutil.which(name) or lacking(f"{name} is not installed")


def need_data(name):
    path = ROOT.parent / "shared" / "data" / name
    return path if path.exists() else lacking(f"../shared/data/{name} is not there")


thorough = pytest.mark.skipif(not os.environ.get("AGENTBENCH_THOROUGH"), reason="set AGENTBENCH_THOROUGH=1")
