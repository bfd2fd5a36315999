import subprocess

import pytest

from tests.support.needs import ROOT, lacking, not_quick

RELEASES = {1: "5bc33c3", 2: "bf3af19"}
"""By the format that each stores."""


@pytest.fixture(scope="session", params=RELEASES, ids=RELEASES.get)
def version(request):
    not_quick()
    return request.param


@pytest.fixture(scope="session")
def released(tmp_path_factory, version):
    """Variables under which a process imports that release of the package, taken from the git history."""
    commit = RELEASES[version]
    done = subprocess.run(["git", "archive", commit, "pytest_agentbench"], cwd=ROOT, capture_output=True)
    if done.returncode:
        lacking(f"the commit {commit} is not in this clone. Run: git fetch --unshallow")
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-xf", "-"], input=done.stdout, cwd=folder, check=True)
    return {"PYTHONPATH": str(folder)}
