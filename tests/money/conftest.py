from pathlib import Path

import pytest

from tests.agents.conftest import provider  # noqa: F401


@pytest.fixture
def jailed(project):
    """An arm that runs one of the agents in this folder."""

    def arm(script, model="m", **env):
        project.write(f"bench/{script}", Path(__file__).with_name(script).read_bytes())
        command = ["python", f"/agent/{script}"]
        return {"command": command, "model": model, "files": {command[1]: script}, "env": env}

    return arm
