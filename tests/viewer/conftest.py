import threading
from contextlib import ExitStack

import pytest

from pytest_agentbench.viewer.server import Viewer
from tests.support.pages import every_kind, run_info, stored
from tests.support.results import HOSTILE, results_of


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Three runs, the last of which has every kind of cell, and one that is damaged."""
    root = tmp_path_factory.mktemp("runs")
    stored(root / "first", results_of({"A": "PP PP PP"}, run=run_info(1)), said=lambda _: "Then.")
    stored(root / "second", results_of({"A": "PP FF FF"}, run=run_info(2)))
    stored(
        root / "<img src=x>&run=#", every_kind(run_info(3)), said=lambda _: HOSTILE + " long" * 20_000 + "."
    )
    (root / "damaged").mkdir()
    (root / "damaged/journal.sqlite").write_text("no database")
    return root


@pytest.fixture
def serve():
    def start(root):
        viewer = stack.enter_context(Viewer(root, 0, "secret-path"))
        threading.Thread(target=viewer.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(viewer.shutdown)
        return viewer.url

    with ExitStack() as stack:
        yield start


@pytest.fixture
def page(serve, page):
    """It closes before the viewer stops, since it would log its next poll as an error."""
    return page
