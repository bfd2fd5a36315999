import subprocess

import pytest

from tests.support.needs import ROOT, lacking

RELEASE = "5bc33c3"


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """Variables under which a process imports version 0.1.0 of the package, taken from the git history."""
    done = subprocess.run(["git", "archive", RELEASE, "pytest_agentbench"], cwd=ROOT, capture_output=True)
    if done.returncode:
        lacking(f"the commit {RELEASE} is not in this clone. Run: git fetch --unshallow")
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-xf", "-"], input=done.stdout, cwd=folder, check=True)
    return {"PYTHONPATH": str(folder)}
