"""The viewer over time: trends, the table of tasks, and runs that come and go. Each test drives a real browser."""

import shutil
from dataclasses import replace

from playwright.sync_api import expect

from pytest_agentbench.cli import main
from pytest_agentbench.store.folder import FolderLock
from pytest_agentbench.store.records import ArmInfo, GitState
from tests.support.pages import LOOKS, assert_sound, run_info, set_look
from tests.support.results import results_of, save_run

LIST = ".runs tbody tr"


def at(day, **more):
    return replace(GitState(f"{day:07}" + "0" * 33, day, "main", on_main=True), **more)


def save(root, name, day, arms, git=None, **run):
    info = replace(run_info(day, git=git or at(day), **run), id=name)
    return save_run(results_of(arms, run=info, task_count=4), root / name)


def test_a_line_joins_only_the_main_branchs_fresh_whole_runs_and_each_point_opens(page, serve, tmp_path):
    for day in range(1, 24):
        save(tmp_path, f"main-{day}", day, {"B": "PP PP PP FF"})
    broken = {"B": "FF FF FF FF"}
    save(tmp_path, "branch", 24, broken, at(24, branch="try", on_main=False))
    save(tmp_path, "edited", 25, broken, at(25, edited=True))
    save(tmp_path, "replay", 26, broken, replay_of="main-1")
    save(tmp_path, "narrow", 27, {"B": "FF"})
    save(tmp_path, "killed", 28, {"B": "FF FN NN NN"})
    old = results_of({"B:v1": "PP PP PP FF"}, run=run_info(29, git=at(29)), task_count=4)
    suite = replace(old.suites["demo"], arms=(ArmInfo("B:v1", git=at(0)),))
    save_run(replace(old, suites={"demo": suite}), tmp_path / "at-ref")
    page.goto(serve(tmp_path))
    plot = page.locator(".trend").first
    (line,) = filter(None, (each.get_attribute("points").split() for each in plot.locator("polyline").all()))
    assert (len(line), len({point.partition(",")[2] for point in line})) == (24, 1)
    marks = [each.get_attribute("title").rpartition("; ")[2] for each in plot.locator(".point.apart").all()]
    assert marks == ["branch try", "uncommitted edits", "replay", "only some tasks", "incomplete"]
    for look in LOOKS:
        set_look(page, look)
        assert_sound(page)
    set_look(page, "desktop")
    plot.locator("a.point").first.click()
    assert page.url.endswith("run?run=at-ref")


def test_the_table_of_tasks_tells_newly_failing_from_flaky(page, serve, tmp_path):
    for day, cells in enumerate(["PP PF FF PP", "PP FP FF PP", "PP PP FF PP", "FF PF FF PP"], 1):
        save(tmp_path, f"main-{day}", day, {"B": cells})
    save(tmp_path, "branch", 5, {"B": "PP PP PP FF"}, at(5, branch="try", on_main=False))
    page.goto(serve(tmp_path))
    page.get_by_text("Tasks of demo").click()
    expect(page.locator(".states .badge")).to_have_text(
        ["newly failing", "flaky", "never passed", "always passed"]
    )
    expect(page.locator(".states tbody th")).to_have_text(["t0", "t1", "t2", "t3"])
    expect(page.locator("[data-label=since]")).to_have_text("0000004")
    for look in LOOKS:
        set_look(page, look)
        assert_sound(page)


def test_an_open_tab_follows_the_first_run_a_resume_and_a_removal(browser, serve, tmp_path):
    root = tmp_path / "runs"
    with browser.new_page() as page:  # Not the fixture, to which a 404 is a fault.
        page.goto(serve(root))
        expect(page.locator(".notice")).to_contain_text("There is no run")
        folder = save(root, "first", 1, {"B": "PP PP PP FF"})
        page.locator(f"{LIST} a").click()
        expect(page.locator(".card.arms")).to_contain_text("6/8")
        lock = FolderLock(folder)
        expect(page.locator(".live")).to_contain_text("The run is going", timeout=30_000)
        lock.close()
        expect(page.locator(".card.arms")).to_be_visible(timeout=30_000)
        shutil.rmtree(folder)
        expect(page.locator(".notice")).to_contain_text("There is no run 'first'", timeout=30_000)
        assert page.reload().status == 404


def test_a_link_works_after_a_restart(page, project):
    save(project.root / "runs", "first", 1, {"B": "PP PP PP FF"})
    url = None
    for _ in range(2):
        with project.start("view", "runs", module="pytest_agentbench") as process:
            try:
                printed = process.stdout.readline().split()[4]
                page.goto(f"{(url := url or printed)}run?run=first")
                expect(page.locator("h1")).to_have_text("demo")
                page.goto("about:blank")
            finally:
                process.terminate()


def test_an_arm_at_a_ref_is_compared_with_itself_and_not_with_another_arm(page, serve, tmp_path):
    save(tmp_path, "both", 1, {"A": "FF " * 12, "B": "PP " * 12})
    save(tmp_path, "main", 2, {"B:main": "PP " * 12})
    for new, old in (("main", "both"), ("both", "main")):
        page.goto(f"{serve(tmp_path)}run?run={new}&baseline={old}")
        expect(page.locator(".verdict h2").filter(has_text="baseline")).to_have_count(1)
        expect(page.locator(".verdict").filter(has_text="baseline")).to_contain_text("+0.0 points")


def test_clean_keeps_the_main_branchs_history_beside_a_newer_pull_request(page, serve, tmp_path):
    for day in (1, 2):
        save(tmp_path, f"main-{day}", day, {"B": "PP PP PP FF"})
    save(tmp_path, "pr", 3, {"B": "PP PP PP FF"}, at(3, branch="try", on_main=False))
    assert main(["clean", str(tmp_path), "--keep=1", "--yes"]) == 0
    page.goto(serve(tmp_path))
    expect(page.locator(f"{LIST} a")).to_have_text(["pr", "main-2"])
