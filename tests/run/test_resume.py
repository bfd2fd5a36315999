import os
import random
import shutil
import sqlite3
import subprocess
import time
from collections import Counter
from contextlib import closing, suppress
from threading import Event

import psutil
import pytest

from pytest_agentbench import read_results
from tests.support.needs import lacking
from tests.support.project import echo_task, finish, matching, wait_until
from tests.support.upstream import KEY_VARIABLE, Upstream

KILLS = int(os.environ.get("AGENTBENCH_TEST_KILLS", "3"))
ARMS = {"A": {"command": "echo yes"}, "B": {"command": "echo no"}}


def rows(folder, query):
    with closing(sqlite3.connect(f"file:{folder}/journal.sqlite?mode=ro", uri=True)) as journal:
        return journal.execute(query).fetchall()


def count(folder, table):
    with suppress(sqlite3.Error):
        return rows(folder, f"SELECT count(*) FROM {table}")[0][0]
    return 0


def spent(folder):
    return sum(
        r.reserved if r.cost is None else r.cost for cell in read_results(folder).cells for r in cell.requests
    )


def test_a_paid_run_survives_being_killed_again_and_again(project):
    draw = random.Random(5)
    out, trials = project.root / "out", KILLS * 2
    stalling, stalled = Event(), Event()

    def reply(_):
        if not stalling.is_set():
            return {"say": "yes", "delay": 0.05}
        stalling.clear()
        stalled.set()
        return {"say": "yes", "delay": 5}

    with Upstream(reply) as upstream:
        project.env[KEY_VARIABLE] = upstream.key
        arm = {"agent": "chat", "model": "paid"}
        checks = [{"answer": {"equals": "yes"}}, {"run": "sleep 0.1"}]
        tasks = [echo_task(f"t{number}", checks=checks) for number in range(4)]
        project.suite(
            models={"paid": upstream.model()}, arms={"A": arm, "B": arm}, tasks=tasks, trials=trials
        )
        command = ["bench", "-n4", "--run-dir=out", "--resume", "--budget=50"]
        for kill in range(KILLS):
            requests, process = count(out, "requests"), project.start(*command, stdout=subprocess.DEVNULL)
            if kill % 5:  # Otherwise while it starts.
                wait_until(lambda requests=requests: count(out, "requests") > requests)
            if kill == 1:  # So that one kill is sure to lose an attempt that has asked its model.
                stalling.set()
                wait_until(stalled.is_set)
            time.sleep(draw.uniform(0, 0.5 if kill % 5 else 3))
            family = psutil.Process(process.pid).children(recursive=True)
            for victim in [process, *(psutil.Process(process.pid).children() if kill % 2 else ())]:
                with suppress(psutil.NoSuchProcess):
                    victim.kill()
            process.wait()
            wait_until(lambda family=family: not any(map(is_alive, family)))
            if count(out, "requests"):
                assert upstream.tally.cost <= spent(out) <= 50 * 10**9
        assert count(out, "results") < trials * 8, "the run ended before the last kill"
        run = project.pytest(*command[:2], "--resume", into="out")
        assert (run.code, Counter(run.endings.values())) == (0, {"passed": trials * 8}), run
        assert 0 < upstream.tally.cost <= spent(out) <= 50 * 10**9
    assert run.report["spend"]["budget_usd"] == 50
    assert "lost attempts" in " ".join(run.output.split())
    assert rows(
        out, 'SELECT count(*), count(DISTINCT cell) FROM results WHERE outcome LIKE \'%"status":"passed%\''
    ) == [(trials * 8, trials * 8)]
    again = "SELECT 1 FROM attempts AS a JOIN attempts AS b ON a.cell = b.cell AND a.id < b.id AND a.work LIKE '%yes%'"
    assert not rows(out, again), "finished work was bought again"
    assert not list(project.tmp.glob("agentbench-run-*"))
    wait_until(lambda: not orphaned_jails())  # Another test may have just killed a run of its own.


def orphaned_jails():
    found = psutil.process_iter(["name", "ppid"])
    return [
        each for each in found if (each.info["name"], each.info["ppid"]) == ("bwrap", 1) and is_alive(each)
    ]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_work_that_was_not_yet_graded_is_graded_and_not_done_again(project):
    check = {"run": "touch checking; sleep 3; grep -x done made"}
    project.suite(arms={"A": {"command": "echo done > made"}}, tasks=[echo_task(checks=[check])])
    process = project.start("--run-dir=out")
    wait_until(lambda: matching(project.tmp, "*/workspace-*/checking"))
    process.kill()
    finish(process, None)
    run = project.pytest("--resume", into="out")
    assert (run.endings, count(run.folder, "attempts")) == ({"t[A-1]": "passed"}, 1)


def test_only_errors_run_again_also_after_a_move(project):
    project.write(
        "bench/conftest.py",
        """
        import os, pytest

        @pytest.fixture
        def workspace(workspace, task):
            assert task.id == "t" or os.environ.get("MENDED")
            return workspace
        """,
    )
    project.suite(arms=ARMS, tasks=[echo_task(), echo_task("u")])
    assert Counter(project.pytest(into="out").endings.values()) == {
        "passed": 1,
        "check_failed": 1,
        "setup": 2,
    }
    shutil.move(project.root / "out", project.home / "moved")
    project.env["MENDED"] = "1"
    run = project.pytest(project.root / "bench", "--resume", into=project.home / "moved", cwd=project.home)
    assert Counter(run.endings.values()) == {"passed": 2, "check_failed": 2}, run.output
    assert (count(run.folder, "attempts"), run.code) == (6, 1)
    again = project.pytest("--resume", into=run.folder)
    assert (count(run.folder, "attempts"), again.code) == (6, 1)


def test_more_trials_and_arms_extend_a_run_and_a_bare_resume_does_not(project):
    project.suite(arms=ARMS, tasks=[echo_task()], trials=9)
    project.pytest("--arms=A", "--trials=2", "--seed=7", "--gate=A.pass_rate >= 1", into=False)
    (folder,) = (project.root / ".agentbench/runs").iterdir()
    assert project.pytest("--resume", into=False).code == 0
    assert count(folder, "cells") == 2
    run = project.pytest("--resume", "--arms=B,A", "--trials=3", into=folder)
    assert (len(run.cells), count(folder, "attempts"), run.code) == (6, 6, 0)
    assert run.report["suites"]["bench"]["comparisons"][0]["control"] == "A"
    assert "another --seed" in project.pytest("--resume", "--seed=8", into=folder).output


def test_spending_carries_over_and_a_higher_budget_finishes_the_run(project):
    with Upstream({"say": "yes", "usage": {"input": 1, "output": 1000}}) as upstream:
        project.env[KEY_VARIABLE] = upstream.key
        models = {"paid": upstream.model(max_output=1000, price={"input": 0, "output": 1000})}
        project.suite(
            models=models, arms={"A": {"agent": "chat", "model": "paid"}}, tasks=[echo_task()], trials=5
        )
        # Each request costs $1, and reserves $2 in case it is served at a dearer tier.
        for options, passes in ((["--budget=3.5"], 2), ([], 2), (["--budget=3.5"], 2), (["--budget=9"], 5)):
            run = project.pytest("--resume", *options, into="out")
            assert Counter(run.endings.values())["passed"] == len(upstream.requests) == passes, run
            assert (run.code, run.report["spend"]["settled_usd"]) == (0 if passes == 5 else 10, passes)


@pytest.mark.parametrize(
    ("file", "old", "new", "said"),
    [
        ("suite.yaml", "Say it.", "Say more.", "task 't' (prompt)"),
        ("start/a", "one", "two", "task 't' (fixture)"),
        ("agent/a", "one", "two", "arm 'A' (mounts)"),
        ("suite.yaml", "id: first", "id: second", "arm 'A' (model 'm')"),
        ("said.csv", "one", "two", "arm 'A' (model 'm')"),
        ("laid/t/a", "one", "two", "arm 'A' (model 'm')"),
    ],
)
def test_a_change_is_refused_with_what_changed(project, file, old, new, said):
    project.write("bench/start/a", "one")
    project.write("bench/agent/a", "one")
    project.write("bench/laid/t/a", "one")
    project.write("bench/said.csv", "task_id,completion\nt,one")
    project.write(
        "bench/script.yaml", {"rules": [{"steps": [{"lay": "laid/{task}"}, {"replay": "said.csv"}]}]}
    )
    arm = {"agent": "chat", "model": "m", "mounts": {"/agent": "agent"}}
    project.suite(
        models={"m": {"api": "scripted", "id": "first", "script": "script.yaml"}},
        arms={"A": arm},
        tasks=[echo_task(fixture="start")],
    )
    project.pytest(into="out")
    path = project.root / "bench" / file
    path.write_text(path.read_text().replace(old, new))
    run = project.pytest("--resume", "--trials=2", into="out")
    assert (run.code, said in run.output, count(run.folder, "cells")) == (4, True, 1), run


def test_a_used_lost_or_damaged_run_is_never_started_afresh(project):
    project.suite(arms=ARMS, tasks=[echo_task()])
    journal = project.pytest(into="out").folder / "journal.sqlite"
    whole = journal.read_bytes()
    assert "Pass --resume" in project.pytest(into="out").output
    assert journal.read_bytes() == whole
    for damaged in (b"", whole[:5000], b"x" * len(whole)):
        journal.write_bytes(damaged)
        run = project.pytest("--resume", into="out")
        assert (run.code, "damaged" in run.output, journal.read_bytes()) == (4, True, damaged), run
    journal.unlink()
    run = project.pytest("--resume", into="out")
    assert (run.code, "has no journal.sqlite" in run.output, journal.exists()) == (4, True, False)


def test_two_processes_cannot_own_one_run(project):
    project.suite(arms={"A": {"command": "sleep 50"}}, tasks=[echo_task()])
    first = project.start("--run-dir=out")
    wait_until(lambda: count(project.root / "out", "attempts"))
    second = project.pytest("--resume", into="out")
    first.terminate()
    finish(first, None)
    assert (second.code, "another process is using this run" in second.output) == (4, True)


@pytest.mark.parametrize("full", ["out", "tmp"])
def test_a_full_disk_fails_no_agent_and_the_run_can_be_finished(project, full):
    small = project.root / "out" if full == "out" else project.tmp
    small.mkdir(exist_ok=True)
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=4m", "none", small], capture_output=True
    ).returncode:
        lacking("mounting a small disk needs root")
    try:
        project.write(
            "bench/conftest.py",
            f"""
            import contextlib, os, pytest

            @pytest.fixture(autouse=True)
            def fill(trial):
                if trial == 3 and not os.environ.get("ROOMY"):
                    with contextlib.suppress(OSError), open("{small}/filler", "wb", buffering=0) as file:
                        while True:
                            file.write(bytes(4096))
            """,
        )
        project.suite(arms={"A": {"command": "seq 999 > a; echo yes"}}, tasks=[echo_task()], trials=6)
        run = project.pytest("--capture=sys", into="out")
        assert (run.code, "INTERNALERROR" in run.output) == (10, False), run
        (small / "filler").unlink()
        project.env["ROOMY"] = "1"
        run = project.pytest("--resume", into="out")
        assert (run.code, list(run.endings.values())) == (0, ["passed"] * 6), run
    finally:
        subprocess.run(["umount", "--lazy", small], check=True)
