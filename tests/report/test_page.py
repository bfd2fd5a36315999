"""What the page leads with, and that it counts and shows what it says. Each test drives a real browser."""

import json
from dataclasses import replace

from playwright.sync_api import expect

from pytest_agentbench.analysis.findings import build_findings
from pytest_agentbench.report.files import write_reports
from pytest_agentbench.store import evidence
from pytest_agentbench.store.records import ArmInfo, CheckResult, TaskInfo
from pytest_agentbench.store.results import read_results
from tests.support.pages import ROWS, run_info, stored
from tests.support.results import request, results_of, save_run, with_outcomes, with_requests


def shown(page, folder, results, before=None, address=""):
    """Opens the page of results whose requests are as given, and returns the first conclusion."""
    if not folder.joinpath(evidence.JOURNAL).exists():
        save_run(results, folder, lambda cell: cell.key.arm)
    results = read_results(folder)
    write_reports(results, build_findings(results, before), folder, before)
    page.goto((folder / "report.html").as_uri() + address)
    return page.locator(".verdict h2").first


def top_of(page, selector):
    return page.locator(selector).first.bounding_box()["y"]


def tasks_under(page, label):
    page.get_by_label("Which tasks").select_option(label=label)
    return page.locator(f"{ROWS} th")


def test_a_long_transcript_keeps_the_call_that_differs_and_a_judges_rubric_shows(page, tmp_path):
    results = results_of({"A": "P", "B": "F"}, tasks=[TaskInfo("t0", rubrics={"judge": "It apologises."})])
    results = with_outcomes(
        results, lambda cell: {"checks": (CheckResult("judge", cell.key.arm == "A", detail="Because."),)}
    )
    for cell in read_results(save_run(results, tmp_path, str)).cells:
        names = [f"{cell.key.arm}_only" if number == 700 else f"step{number}" for number in range(1400)]
        calls = [
            {"role": "call", "name": name, "text": "x" * 500, "message": n} for n, name in enumerate(names)
        ]
        file = tmp_path / evidence.evidence_path(cell.key, cell.attempt) / evidence.TRANSCRIPT
        file.write_text("".join(json.dumps(call) + "\n" for call in calls))
    shown(page, tmp_path, results, address="#task=t0&arm=B")
    expect(page.locator(".parting + .pair .call summary b")).to_have_text(["A_only", "B_only"])
    expect(page.locator("details.same > summary").first).to_have_text(
        "698 steps that are the same on both sides"
    )
    expect(page.locator("dialog")).not_to_contain_text("made the same calls")
    expect(page.get_by_text("It apologises.").last).to_be_visible()


def test_a_red_run_leads_with_its_gate_and_quality_comes_before_a_small_saving(page, tmp_path):
    arms = {"A": "PP " * 6 + "FF " * 6, "B": "PP " * 12, "C": "FF " * 12}
    results = results_of(arms, gates=("B.pass_rate > 0.5", "high(C.pass_rate - A.pass_rate) >= 0"))
    expect(shown(page, tmp_path / "red", results)).to_contain_text("C is worse than A")
    assert top_of(page, ".answers.bad") < top_of(page, ".verdict") < top_of(page, ".answers.good")

    results = results_of({"A": "PP " * 20, "B": "PP " * 18 + "FP " * 2})
    results = with_requests(results, lambda cell: [request(cell, 0.01 if cell.key.arm == "A" else 0.009)])
    expect(shown(page, tmp_path / "saving", results)).not_to_contain_text("cheaper")


def test_a_matrix_names_its_factor_and_twenty_arms_leave_the_ranking_near_the_top(page, tmp_path):
    levels = [(f"s{number}", model) for number in range(10) for model in ("small", "large")]
    arms = [ArmInfo(f"m-{a}-{b}", matrix="m", factors={"system": a, "model": b}) for a, b in levels]
    results = results_of({arm.name: ("FF " if "small" in arm.name else "PP ") * 12 for arm in arms})
    matrix = replace(results, suites={"demo": replace(results.suites["demo"], arms=tuple(arms))})
    expect(shown(page, tmp_path / "matrix", matrix)).to_have_text("The factor that matters most is model")
    shown(page, tmp_path / "plain", results)
    assert top_of(page, ".card.arms") < 700


def test_filters_count_only_their_own_pair_and_a_regressed_cell_opens_beside_its_baseline(page, tmp_path):
    before = read_results(
        stored(tmp_path / "old", results_of({"A": "P P P P P", "B": "F P P P P"}, run=run_info(1)))
    )
    results = results_of({"A": "P F F E N", "B": "P F P P P"}, run=run_info(2))
    shown(page, tmp_path / "new", results, before)
    expect(tasks_under(page, "Only B solved it")).to_have_text(["t2"])
    expect(tasks_under(page, "A: Worse than the baseline")).to_have_text(["t1", "t2"])
    expect(tasks_under(page, "B: Worse than the baseline")).to_have_text(["t1"])
    page.locator(f"{ROWS} button").last.click()
    expect(page.get_by_label("Arm beside it")).to_have_value("baseline.B")


def test_an_unknown_cost_is_not_zero_and_the_cheapest_arm_says_what_it_leaves_out(page, tmp_path):
    costs = {"A": 0.02, "B": 0.01, "C": None}
    results = results_of(dict.fromkeys(costs, "PP PF"))
    results = with_requests(
        results, lambda cell: [request(cell, costs[cell.key.arm])] * (cell.key.arm != "C")
    )
    results = with_outcomes(results, lambda cell: {"unmetered": cell.key.arm == "C"})
    shown(page, tmp_path, results)
    expect(page.locator(".verdict").first).to_contain_text("The cost of C is unknown, and may be lower.")
    expect(page.locator(f"{ROWS} .cost").first).to_have_text("at least $0.06")


def test_thirty_trials_show_their_one_failure_and_sorting_scrolls_to_the_top(page, tmp_path):
    shown(page, tmp_path, results_of({"A": "F" + "P" * 29 + " P" * 49}))
    expect(page.locator(f"{ROWS} .mark.F")).to_have_count(1)
    frame = page.locator(".tasks .scroll")
    assert frame.evaluate("each => (each.scrollTop = 500, each.scrollTop)") > 0
    page.get_by_label("Order").select_option("-task")
    expect(page.locator(f"{ROWS} th").first).to_have_text("t49")
    assert frame.evaluate("each => each.scrollTop") == 0


def test_a_link_to_a_cell_that_is_not_there_opens_no_other(page, tmp_path):
    for address in ("#task=t0&arm=A&trial=9", "#task=t0&arm=Z", "#task=gone"):
        shown(page, tmp_path, results_of({"A": "PF", "B": "PP"}), address=address)
        expect(page.locator("dialog")).to_contain_text("This run does not have the cell")
        expect(page.locator(".side")).to_have_count(0)
