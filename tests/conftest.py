import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from pytest_agentbench.store import trees
from tests.support.needs import need_program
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


@pytest.fixture(scope="module")
def browser():
    """Not for the session, since Playwright keeps an event loop running in this thread."""
    from playwright.sync_api import sync_playwright

    chromium = need_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Every test also holds that the page logs nothing, opens no alert and asks no other host."""
    events = []
    with browser.new_page() as page:
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda happened: events.append(str(happened)))
        own = ("file:", "http://127.0.0.1:")
        page.on("request", lambda asked: asked.url.startswith(own) or events.append(asked.url))
        yield page
    assert events == []


def pytest_make_parametrize_id(val, argname):
    """Bytes may hold a time, as gzip's do, and xdist refuses workers whose ids differ."""
    return argname if isinstance(val, bytes) else None
