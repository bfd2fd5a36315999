"""Each policy by itself, on results that are written out, and what all of them must hold to."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.run.simulation import graded, simulate
from pytest_agentbench.scheduling import (
    auto,
    confirm,
    control_recheck,
    errors,
    first_trials,
    follow_up,
    model_version,
    retest,
    screen,
    stop_early,
    upkeep,
)
from pytest_agentbench.scheduling.protocol import Progress
from pytest_agentbench.scheduling.scheduler import POLICIES, decide
from pytest_agentbench.store.records import CellKey, ControlHistory, Outcome, RunInfo, Schedule
from tests.support.results import request, results_of, with_requests

NO_WORSE = "high(pr.pass_rate - main.pass_rate) >= 0"
AUTO = {"trials": 10, "auto": True, "screens": True}
NOISY = " ".join(["PPFFPFPF"] * 12)


def progress(main, pr=None, *, gates=(NO_WORSE,), window=None, reused=True, shared=(), **schedule):
    """`main` and `pr` are as in `results_of`, and `-` is a task with no cell. `window` has main's older results."""
    words = {"main": main} | ({} if pr is None else {"pr": pr})
    results = results_of({arm: each.replace("-", "N").replace("S", "E") for arm, each in words.items()})
    cells = []
    for cell in results.cells:
        letter = words[cell.key.arm].split()[int(cell.key.task[1:])][cell.key.trial - 1]
        cell = replace(cell, outcome=Outcome.of("setup", "HTTP 400")) if letter == "S" else cell
        cells += [replace(cell, reused_from="old" if reused and cell.key.arm == "main" else None)] * (
            letter != "-"
        )
    marks = {f"t{number}": each for number, each in enumerate((window or "").split())}
    history = ControlHistory(
        {task: (each.count("1"), len(each)) for task, each in marks.items()}, marks, True, shared
    )
    plan = Schedule(**{"uneven": True} | schedule)
    plan = replace(plan, look_share=auto.first_share(plan))
    suite = replace(results.suites["demo"], gates=gates, schedule=plan, history=history)
    return Progress(results.run, suite, cells)


def with_cells(before, role, **letters):
    """Adds cells of t0, by arm."""
    more = [replace(cell, role=role) for cell in results_of(letters).cells]
    return replace(
        before,
        cells=[
            *before.cells,
            *(replace(each, key=each.key._replace(trial=50 + each.order)) for each in more),
        ],
    )


def test_first_trials_are_those_that_reuse_did_not_bring():
    assert first_trials.next_step(progress("PPP P", "- -", trials=3)).cells == {
        ("t0", "pr"): 3,
        ("t1", "main"): 2,
        ("t1", "pr"): 3,
    }


@pytest.mark.parametrize(
    ("gate", "runs"), [(NO_WORSE, False), ("pr.cost / main.cost < 2", True), ("pass_rate > 0", True)]
)
def test_the_control_runs_a_task_that_older_versions_tell_of_only_if_a_gate_needs_its_own_figures(gate, runs):
    wanted = first_trials.next_step(progress("- -", "P P", window="111 1", gates=(gate,), **AUTO)).cells
    assert set(wanted) == {("t1", "main"), *[("t0", "main")] * runs}


def test_a_lone_arm_is_topped_up_to_five_results_of_any_version():
    step = upkeep.next_step(progress("P P P", window="1 1111 11111111", reused=False, gates=(), **AUTO))
    assert step.cells == {("t0", "main"): 3}


def test_a_new_model_version_sets_the_reused_cells_aside():
    found = progress("P", "P", screens=True)
    served = with_requests(found.results, lambda cell: [request(cell, asked="m", served=f"m-{cell.key.arm}")])
    step = model_version.next_step(replace(found, cells=served.cells))
    assert (step.set_aside, "now serves m-pr" in step.schedule["drift"]) == (
        [CellKey("demo", "t0", "main", 1)],
        True,
    )
    assert model_version.next_step(found) is None


def test_a_surprising_failure_runs_again_until_it_passes_and_then_the_control_runs():
    found = progress("PPP FFF", "F F", confirm=True)
    assert confirm.next_step(found).cells == {("t0", "pr"): 1}
    assert confirm.next_step(with_cells(found, "confirm", pr="FP")) is None
    assert confirm.next_step(with_cells(found, "confirm", pr="F" * 7)).cells == {("t0", "main"): 4}
    assert confirm.next_step(with_cells(found, "confirm", pr="EE")) is None


def test_the_control_follows_up_a_task_that_it_has_only_lately_passed():
    found = progress("P F P", "F F P", window="0000 0000 0000", confirm=True, **AUTO)
    assert follow_up.next_step(found).cells == {("t0", "main"): 1}
    assert follow_up.next_step(with_cells(found, "screen", main="PP")) is None


def test_the_control_is_rechecked_only_after_something_shared_has_changed():
    found = progress("F P", "F P", window="11111 11111", reused=False, shared=("package x",), **AUTO)
    assert control_recheck.next_step(found).cells == {("t0", "main"): 1}
    assert control_recheck.next_step(with_cells(found, "confirm", main="FF")).schedule == {
        "control_fell": True
    }
    assert control_recheck.next_step(with_cells(found, "confirm", main="P")) is None
    assert control_recheck.next_step(progress("F P", "F P", window="11111 11111", **AUTO)) is None


def test_lasting_errors_stop_a_run_only_if_the_gate_cannot_do_without_their_tasks():
    few, many = (
        progress("P " * size, "S S " + "P " * (size - 2), reused=False, **AUTO) for size in (20, 2000)
    )
    many = replace(many, suite=replace(many.suite, gates=("pr.pass_rate > 0.9",)))
    assert (errors.next_step(few).schedule, errors.next_step(many)) == ({"ended_by": "errors"}, None)
    assert errors.next_step(progress("P " * 20, "E E " + "P " * 18, reused=False, **AUTO)) is None


def test_the_screen_spends_on_the_noisy_tasks():
    step = screen.next_step(progress("PPPPPPPP FFFFFFFF PFPFPFPF", "P F F", **AUTO))
    assert (set(step.cells), step.role) == ({("t2", "pr")}, "extra")


def test_a_noisy_arm_that_the_screen_does_not_clear_is_retested_beside_the_control():
    step = retest.next_step(progress(NOISY, "FF " * 12, **AUTO))
    assert (step.role, step.cells["t0", "pr"]) == ("retest", step.cells["t0", "main"])
    assert retest.next_step(progress(NOISY, "PF " * 12, **AUTO)) is None


@pytest.mark.parametrize("options", [{"trials": 2, "screens": True}, AUTO])
def test_any_other_comparison_that_history_does_not_pass_starts_over(options):
    found = progress("PP PP", "FF PP", gates=("pr.pass_rate >= main.pass_rate",), **options)
    step = retest.next_step(found)
    assert (step.schedule["retested"], len(step.set_aside)) == (("main", "pr"), 8)


def test_auto_stops_once_the_gate_is_settled_and_else_buys_a_block_that_fits_the_budget():
    settled = progress("P " * 30, "F " * 30, reused=False, **AUTO)
    assert auto.next_step(settled).schedule == {"ended_by": "settled"}
    found = progress("P F", "P F", reused=False, **AUTO)
    assert set(auto.next_step(found).cells.values()) == {2}
    dear = replace(found, cells=[replace(cell, stated_cost=10) for cell in found.cells], money_left=60)
    assert (set(auto.next_step(dear).cells.values()), auto.next_step(dear).schedule["ended_by"]) == (
        {1},
        "budget",
    )


def test_stop_early_takes_one_trial_at_a_time_until_the_verdict_is_in():
    options = {"trials": 5, "stop_early": True, "reused": False, "gates": ()}
    assert set(stop_early.next_step(progress("P F", "P F", **options)).cells.values()) == {1}
    assert stop_early.next_step(progress("P " * 30, "F " * 30, **options)).settled_after == 1


@pytest.mark.parametrize("policy", POLICIES, ids=lambda policy: policy.__module__.rpartition(".")[2])
def test_a_policy_wants_nothing_of_a_run_with_a_fixed_number_of_trials_that_has_them(policy):
    assert policy(progress("PF PP", "FF PF", trials=2, reused=False)) is None


@given(
    seed=st.integers(0, 10**6),
    trials=st.integers(1, 4),
    mode=st.sampled_from(["", "auto", "stop_early"]),
    confirms=st.booleans(),
    gates=st.sets(st.sampled_from([NO_WORSE, "pr.pass_rate >= main.pass_rate", "pr.pass_rate > 0.3"])),
    own=st.integers(0, 4),
    older=st.integers(0, 4),
)
def test_every_schedule_ends_stays_ended_and_fails_no_comparison_on_earlier_results(
    seed, trials, mode, confirms, gates, own, older
):
    random = np.random.default_rng(seed)
    suite = progress(
        "- " * 4,
        "- " * 4,
        gates=tuple(gates),
        trials=trials,
        confirm=confirms,
        screens=True,
        **dict.fromkeys([mode] * bool(mode), True),
    ).suite
    rates = {(task, arm): random.choice([0, 0.5, 1]) for task in suite.tasks for arm in ("main", "pr")}
    reused, earlier = (
        {task: (random.random(size) < 0.8).tolist() for task in suite.tasks} for size in (own, older)
    )
    run = simulate(
        suite,
        lambda *pair: graded(random.random() < rates[pair], 1),
        reused={(task, "main"): [graded(passed, 1) for passed in each] for task, each in reused.items()},
        older=earlier,
    ).gates
    assert not decide(
        Progress(RunInfo(stop_early=mode == "stop_early"), run.suite, run.cells),
        [cell.key for cell in run.cells],
    ).cells
    for gate in (gate for gate in run.gates if "main" in gate.text and run.answer(gate).outcome == "failed"):
        evidence = (
            [cell for cell in run.cells if cell.role == "retest"] if run.screen(gate) else run.by_arm["main"]
        )
        assert evidence
        assert not any(cell.reused_from for cell in evidence)
