from dataclasses import replace

import pytest
from playwright.sync_api import expect

from pytest_agentbench.store.records import ArmInfo, TaskInfo
from tests.support.pages import AS_TEXT, LOOKS, ROWS, assert_sound, every_kind, run_info, set_look, stored
from tests.support.results import HOSTILE, results_of, with_outcomes

FIRST = f"#suite-1 {ROWS}"


def address(folder):
    return (folder / "report.html").as_uri()


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return address(stored(tmp_path_factory.mktemp("run"), every_kind(run_info(1)), said=lambda _: HOSTILE))


@pytest.fixture(scope="module")
def matrix(tmp_path_factory):
    levels = [(system, model) for system in ("brief", "full") for model in ("small", "medium", "large")]
    arms = [ArmInfo(f"m-{a}-{b}", matrix="m", factors={"system": a, "model": b}) for a, b in levels]
    results = results_of({arm.name: "FF " * 8 if "small" in arm.name else "PP " * 8 for arm in arms})
    results = replace(results, suites={"demo": replace(results.suites["demo"], arms=tuple(arms))})
    return address(stored(tmp_path_factory.mktemp("matrix"), results))


@pytest.mark.parametrize("look", LOOKS)
def test_each_screen_is_sound(page, report, matrix, look):
    set_look(page, look)
    page.goto(matrix)
    assert_sound(page)
    page.goto(report + "#search=t1")
    page.evaluate("document.querySelectorAll('#suite-2 details').forEach((each) => each.open = true)")
    assert_sound(page)
    page.locator(f"{FIRST} button").first.click()
    expect(page.locator("dialog")).to_contain_text(AS_TEXT)
    page.evaluate("document.querySelectorAll('dialog details').forEach((each) => each.open = true)")
    assert_sound(page)


def test_a_phone_shows_every_column_and_marks_that_a_finger_can_hit(page, report):
    page.goto(report)
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    set_look(page, "dark phone")
    assert page.evaluate(background) != light
    assert page.locator(f"{FIRST} .mark").first.bounding_box()["width"] >= 24
    for cell in page.locator("#suite-1 .card .stacks tbody tr").first.locator("td").all():
        box = cell.bounding_box()
        assert box["x"] + box["width"] <= 360


def test_the_grid_marks_every_kind_of_cell_and_labels_the_control(page, report):
    page.goto(report)
    expect(page.locator("#suite-1 .grid thead")).to_contain_text("A (control)")
    marks = {kind: page.locator(f"{FIRST} .mark.{kind}").count() for kind in "FMEN"}
    assert marks == {"F": 9, "M": 4, "E": 1, "N": 1}
    expect(page.locator("#suite-2 output")).to_have_text("2 of 2 tasks")


def test_the_grid_filters_sorts_and_grows_under_its_header(page, report):
    page.goto(report)
    suite = page.locator("#suite-1")
    expect(page.locator(FIRST)).to_have_count(50)
    suite.get_by_text("Show more").click()
    page.locator(FIRST).nth(59).scroll_into_view_if_needed()
    frame, header = (
        suite.locator(each).first.bounding_box() for each in (".tasks .scroll", ".grid thead th")
    )
    assert header["y"] == pytest.approx(frame["y"], abs=2)
    suite.get_by_role("button", name="cost", exact=True).click()
    expect(page.locator(FIRST).first.locator("th")).to_have_text("t9")
    expect(page.locator(FIRST).first.locator(".cost")).to_have_text("$0.4")
    suite.get_by_label("Which tasks").select_option(label="Only A solved it")
    expect(page.locator(f"{FIRST} th")).to_have_text(["t4"])
    suite.get_by_label("Which tasks").select_option("won")
    suite.get_by_role("searchbox").fill("PARSER")
    expect(suite.locator("output")).to_have_text("1 of 60 tasks")


def test_a_filter_an_order_and_a_cell_have_an_address_that_back_and_forward_follow(page, report):
    page.goto(report)
    suite, dialog = page.locator("#suite-1"), page.locator("dialog")
    which = suite.get_by_label("Which tasks")
    which.select_option("differ")
    suite.get_by_label("Order").select_option("-task")
    page.locator(f"{FIRST} button").first.click()
    link = page.url
    page.go_back()
    expect(dialog).to_be_hidden()
    page.go_back()
    page.go_back()
    expect(which).to_have_value("")
    expect(suite.locator("output")).to_have_text("60 of 60 tasks")
    page.go_forward()
    expect(which).to_have_value("differ")
    expect(suite.locator("output")).to_have_text("3 of 60 tasks")
    page.goto("about:blank")
    page.goto(link)
    expect(dialog.locator("h2")).to_have_text("t4")
    expect(page.locator(f"{FIRST} th").first).to_have_text("t4")


def test_the_keyboard_alone_opens_two_conversations_at_the_place_where_they_part(page, report):
    page.goto(report)
    while not page.evaluate("document.activeElement.matches('.grid tbody button')"):
        page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator(".side .badge")).to_have_text(["failed: check_failed", "passed"])
    expect(page.locator(".parting + .pair .call summary b")).to_have_text(["escalate", "refund"])
    expect(page.locator(".step.agent .who span").first).to_have_text("100 in, 10 out, cost $0.02")
    expect(page.get_by_text("No files changed.")).to_have_count(2)
    result = page.locator(".call pre").nth(1)
    expect(result).to_be_hidden()
    while not page.evaluate("document.activeElement.matches('.call summary')"):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(result).to_contain_text(AS_TEXT)
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_be_hidden()
    expect(page.locator(f"{FIRST} button").nth(2)).to_be_focused()


def test_the_baseline_is_named_and_in_the_grid(page, tmp_path):
    before = stored(
        tmp_path / "before", results_of({"A": "PP " * 8}, run=run_info(1)), said=lambda _: "Then."
    )
    page.goto(address(stored(tmp_path / "now", results_of({"A": "FF " * 8}, run=run_info(2)), before)))
    expect(page.locator(".shape").first).to_contain_text(
        "The baseline is run-1 (2026-03-01 10:00 UTC, commit 1"
    )
    assert "arm ever passed" not in page.inner_text("main")
    page.get_by_label("Which tasks").select_option(label="Worse than the baseline")
    expect(page.locator("output")).to_have_text("8 of 8 tasks")
    page.locator(f"{ROWS} button").nth(1).click()
    expect(page.locator(".step.agent > p")).to_have_text(["Then.", "Done."])


def test_any_arms_can_be_set_side_by_side_and_no_labels_collide(page, matrix):
    page.goto(matrix)
    expect(page.locator(".verdict")).to_have_count(2)
    boxes = [label.bounding_box() for label in page.locator(".point b:visible").all()]
    assert len(boxes) == 6
    for place, a in enumerate(boxes):
        for b in boxes[:place]:
            apart = [max(a[at], b[at]) >= min(a[at] + a[size], b[at] + b[size]) for at, size in _SIDES]
            assert any(apart), (a, b)
    for arm in ("m-brief-small (control)", "m-brief-medium", "m-full-medium", "m-full-large"):
        page.get_by_role("checkbox", name=arm).uncheck()
    expect(page.locator(".grid thead th")).to_have_text(["task", "m-brief-large", "m-full-small", "cost"])
    expect(page.locator(".tasks .pair")).to_contain_text(
        "m-full-small against m-brief-large: pass rate -100.0"
    )


_SIDES = (("x", "width"), ("y", "height"))


def test_a_suite_with_scores_counts_no_wins_of_passes(page, tmp_path):
    tasks = [TaskInfo(f"t{number}", score_range=(0, 1)) for number in range(4)]
    results = results_of({"A": "P P P P", "B": "P P P P"}, tasks=tasks)
    scored = with_outcomes(results, lambda cell: {"score": 0.9 if cell.key.arm == "B" else 0.5})
    page.goto(address(stored(tmp_path, scored)))
    assert "0 / 0" not in page.text_content("main")
    page.get_by_label("Which tasks").select_option("won")
    expect(page.locator("output")).to_have_text("4 of 4 tasks")
