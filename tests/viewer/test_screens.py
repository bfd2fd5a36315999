import re
import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect

from pytest_agentbench.store.folder import FolderLock
from tests.run.test_reuse import make_history, write_suite
from tests.support.pages import AS_TEXT, LOOKS, ROWS, assert_sound, set_look
from tests.support.project import echo_task, finish, matching, wait_until
from tests.support.results import request, results_of, save_run, with_requests

LIST = ".runs tbody tr"


@pytest.mark.parametrize("look", LOOKS)
def test_each_screen_is_sound_from_the_list_to_a_cell_and_its_history(page, serve, runs, look):
    set_look(page, look)
    page.goto(serve(runs))
    assert_sound(page)
    page.locator(f"{LIST} a").first.click()
    page.locator(f"{ROWS} button").nth(2).click()
    expect(page.locator("dialog")).to_contain_text(AS_TEXT)
    assert " long" * 20_000 + "." in page.text_content("dialog")
    page.get_by_text("History of this task").click()
    expect(page.locator("h1")).to_have_text("t1")
    assert_sound(page)


def test_the_list_has_each_run_and_the_trend_of_each_arm(page, serve, runs):
    page.goto(serve(runs))
    expect(page.locator(f"{LIST} a")).to_have_text(["<img src=x>&run=#", "second", "first", "damaged"])
    expect(page.locator(LIST).nth(1)).to_contain_text("2 of 6 cells passed")
    expect(page.locator(LIST).nth(3)).to_contain_text("unreadable")
    quality, cost = page.locator(".trend").all()
    expect(quality.locator(".axis span")).to_have_text(["1111111", "2222222", "3333333"])
    assert quality.locator(".point[title]").nth(1).get_attribute("title").startswith("A: 33.3% (")
    assert cost.locator(".point[title]").first.get_attribute("title").startswith("A: $0.02 (")


def test_the_keyboard_alone_compares_two_runs_and_follows_a_task_through_them(page, serve, runs):
    def tab_to(selector):
        while not page.evaluate("(wanted) => document.activeElement.matches(wanted)", selector):
            page.keyboard.press("Tab")

    page.goto(serve(runs))
    for name in ("run", "baseline"):
        tab_to(f"[name={name}]")
        page.keyboard.press("ArrowDown")
    tab_to("form button")
    page.keyboard.press("Enter")
    expect(page.locator(".verdict .measure")).to_contain_text("pass rate -66.7 points")
    expect(page.locator(ROWS)).to_have_count(3)
    tab_to(".grid tbody button")
    for key in ("ArrowDown", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".step.agent > p")).to_have_text(["Then.", "Done."])
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    marks = page.locator("tbody td[data-label=A] .mark")
    expect(marks).to_have_class([f"mark {letter}" for letter in "PFFFPP"])
    tab_to("tbody tr:last-child .marks a")
    page.keyboard.press("Enter")
    expect(page.locator(".step.agent > p")).to_have_text("Then.")


def test_a_run_that_is_going_shows_its_cells_transcripts_and_spending_as_they_come(page, serve, project):
    project.write(
        "bench/arms.py",
        f"""
        import pathlib, time

        def act(cell):
            answer = cell.model().ask(cell.prompt)
            while not pathlib.Path({str(project.root)!r}, cell.prompt).exists():
                time.sleep(0.02)
            return answer
        """,
    )
    project.write("bench/script.yaml", {"rules": [{"steps": ["yes"]}]})
    project.suite(
        models={"m": {"api": "scripted", "script": "script.yaml"}},
        arms={"A": {"python": "arms:act", "model": "m"}},
        tasks=[echo_task(name, prompt=f"go-{name}") for name in ("one", "two")],
    )
    root = project.root / "runs"
    process = project.start("bench", "--jobs=2", "--budget=1", f"--run-dir={root / 'now'}")
    try:
        wait_until(lambda: len(matching(root, "**/requests.jsonl")) == 2)
        page.goto(serve(root))
        expect(page.locator(LIST)).to_contain_text("going")
        page.click(f"{LIST} a")
        expect(page.locator(".live p")).to_contain_text("0 of 2 cells; $0.0000")
        expect(page.locator(".live p")).to_contain_text("spent of $1.00")
        page.locator(f"{ROWS} button").first.click()
        expect(page.locator(".step > p")).to_have_text(["go-one", "yes"])
        project.write("go-one", "")
        expect(page.locator(".side .badge")).to_have_text("passed", timeout=30_000)
        page.keyboard.press("Escape")
        expect(page.locator(".tallies td").first).to_have_text("1/1")
        for look in LOOKS:
            set_look(page, look)
            assert_sound(page)
        project.write("go-two", "")
        expect(page.locator(".stacks").first).to_contain_text(
            "2/2 100.0%", timeout=30_000, use_inner_text=True
        )
    finally:
        for name in ("go-one", "go-two"):
            project.write(name, "")
        assert finish(process, root).code == 0


def test_a_broken_task_links_to_its_cells_before_and_after_and_reused_ones_are_marked(page, serve, project):
    write_suite(project, pr="b")
    history = make_history(project).report["run"]["id"]
    folder = project.pytest("--reuse=history", "--confirm", into="history/pr").folder
    for address in ((folder / "report.html").as_uri(), f"{serve(folder.parent)}run?run=pr"):
        page.goto(address)
        see_what_broke(page, history)


def see_what_broke(page, history):
    first_letter = "each => getComputedStyle(each, '::first-letter').textTransform"
    assert page.locator(".measure").first.evaluate(first_letter) == "none"  # It is a task's id.
    expect(page.locator(f"{ROWS} .mark.P.reused")).to_have_count(12)
    expect(page.get_by_text("main: 12 cells reused from 1 run")).to_be_visible()
    page.get_by_label("Which tasks").select_option("broken")
    expect(page.locator(f"{ROWS} th")).to_have_text(["b"])
    assert_sound(page)
    told = re.search(r"pr passed (\d+ of \d+)", page.get_by_label("Tasks that pr broke").text_content())[1]
    assert f"{told} passed" in page.locator(f"{ROWS} button").last.get_attribute("aria-label")
    page.get_by_label("Tasks that pr broke").get_by_role("link").click()
    expect(page.locator(".step.agent > p")).to_have_text(["yes", "no"])
    page.get_by_label("Trial beside it").select_option(index=0)
    expect(page.locator(".side").first).to_contain_text(f"reused from {history}")
    expect(page.locator(".step.agent > p")).to_have_text(["yes", "no"])


def test_the_live_page_shows_spent_and_reserved_apart_and_counts_what_the_report_will(page, serve, tmp_path):
    results = results_of({"A": "PPF"})
    results = with_requests(
        results, lambda cell: [request(cell, state="open" if cell.key.trial == 1 else "settled")]
    )
    save_run(results, tmp_path / "now")
    with closing(sqlite3.connect(tmp_path / "now/journal.sqlite")) as journal, journal:
        journal.execute("UPDATE cells SET role = 'confirm' WHERE trial = 3")
    with closing(FolderLock(tmp_path / "now")):
        page.goto(f"{serve(tmp_path)}run?run=now")
        expect(page.locator(".live p")).to_contain_text("$0.02 spent, and $0.10 reserved")
        expect(page.locator(".tallies td").first).to_have_text("2/2")
        page.goto("about:blank")
