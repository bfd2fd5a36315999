import pytest
from playwright.sync_api import expect, sync_playwright

from pytest_agentbench.report.findings import build_findings
from pytest_agentbench.report.writers.html import html_chunks
from pytest_agentbench.store.records import TaskInfo
from pytest_agentbench.store.results import read_results
from tests.support.needs import need_program
from tests.support.results import HOSTILE, request, results_of, save_run, with_requests

ROWS = ".grid tbody tr"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    arms = {"A": "PP FF PF " + "PP " * 57, HOSTILE: "PP PP PE " + "PP " * 57}
    run = results_of(
        arms, tasks=[TaskInfo("t0"), TaskInfo("t1", tags=("parser", HOSTILE))], gates=("A.cost < 1",)
    )
    folder = tmp_path_factory.mktemp("run")
    results = read_results(
        save_run(with_requests(run, lambda cell: [request(cell)]), folder, lambda cell: HOSTILE)
    )
    (folder / "report.html").write_text("".join(html_chunks(results, build_findings(results))))
    return (folder / "report.html").as_uri()


@pytest.fixture(scope="module")
def browser():
    chromium = need_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, report):
    """Every test also holds that the page logs nothing and asks for nothing."""
    events = []
    with browser.new_page() as page:
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda happened: events.append(happened))
        page.on("request", lambda asked: events.append(asked.url))
        page.goto(report)
        yield page
    assert events == [report]


def test_the_grid_filters_sorts_and_grows(page):
    expect(page.locator(ROWS)).to_have_count(50)
    page.click("text=Show more")
    expect(page.locator(ROWS)).to_have_count(60)
    page.click(".grid thead button:text-is('A')")
    expect(page.locator(ROWS).first).to_contain_text("t1parser")
    page.get_by_label("Which tasks").select_option("differ")
    expect(page.locator(ROWS)).to_have_count(2)
    page.get_by_role("searchbox").fill("PARSER")
    expect(page.locator("output")).to_have_text("1 of 60 tasks")


def test_the_keyboard_opens_cells_side_by_side_and_their_text_stays_text(page):
    page.locator(f"{ROWS} button").first.focus()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator(".side .badge")).to_have_text(["failed: check_failed", "passed"])
    expect(page.locator(".side.chosen summary")).to_have_text(["Checks", "Diff", "Transcript", "Requests"])
    expect(page.locator(".side.chosen")).to_contain_text(
        "</script><img src=x onerror=alert(1)> \\x1b[2Jred\\x00 =cmd()"
    )
    expect(page.locator("img")).to_have_count(0)
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_be_hidden()


def test_the_page_fits_a_phone_and_follows_its_theme(page):
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.evaluate(background) != light
