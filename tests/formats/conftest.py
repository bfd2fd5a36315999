import pytest
import yaml

from pytest_agentbench.plugin import builtin
from pytest_agentbench.suite.loading import TaskLoader
from pytest_agentbench.suite.suites import read_suite
from tests.support.needs import ROOT

REFERENCE_ARMS = {"oracle": {"agent": "oracle"}, "idle": {"agent": "idle"}}


@pytest.fixture
def lay(project):
    """Writes files into one folder of the suite."""

    def lay(folder, files):
        folder = project.root / "bench" / folder
        for name, content in files.items():
            if content is not None:
                project.write(folder / name, content)
        return folder

    return lay


@pytest.fixture
def load(project):
    """The tasks of one dataset."""

    def load(dataset, **keys):
        suite = read_suite(project.suite(arms=REFERENCE_ARMS, datasets=[dataset], **keys))
        loader = TaskLoader(suite, builtin.pytest_agentbench_checks(), builtin.pytest_agentbench_formats())
        return [placed.task for placed in loader.tasks()]

    return load


@pytest.fixture
def run_as_documented(project):
    """Runs the manual's example for a format under `oracle`, `idle` and any other arms."""

    def run(name, *options, arms=None, **keys):
        blocks = [
            text.partition("```")[0] for text in (ROOT / "docs/formats.md").read_text().split("```yaml")[1:]
        ]
        example = yaml.safe_load(next(block for block in blocks if f"format: {name}" in block))
        project.suite(arms=REFERENCE_ARMS | (arms or {}), **example | keys)
        return project.pytest("bench", *options)

    return run
