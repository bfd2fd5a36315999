import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from pytest_agentbench.store import trees
from tests.support.project import Project

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture
def project(tmp_path):
    for name in ("project", "home"):
        (tmp_path / name).mkdir()
    tmp = Path(tempfile.mkdtemp(prefix="ab-"))  # Short, since a socket's path is.
    yield Project(tmp_path / "project", tmp_path / "home", tmp)
    trees.remove(tmp)


def pytest_make_parametrize_id(val, argname):
    """Bytes may hold a time, as gzip's do, and xdist refuses workers whose ids differ."""
    return argname if isinstance(val, bytes) else None
