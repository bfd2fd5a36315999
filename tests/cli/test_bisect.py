import json
import subprocess

import pytest

from benchmarks.bisection import simulate
from tests.support.project import echo_task

ARM = {"command": "sh agent.sh", "files": {"agent.sh": "agent.sh"}}


def commit(project, name, script=None):
    project.write("bench/agent.sh", script) if script else project.write(f"{name}.txt", name)
    project.git("add", "-A")
    project.git("commit", "-m", name)
    project.git("tag", name)


def git(project, *words):
    return subprocess.check_output(["git", *words], cwd=project.root, text=True).strip()


def bisect(project, *options):
    run = project.agentbench("bisect", "bench", "--arm=A", "--task=t", "--json", *options)
    return run.code, json.loads(run.output[run.output.index("{\n") :]) if "{\n" in run.output else run.output


def test_a_noisy_fall_is_found_in_few_cells_and_no_commit_is_blamed_for_noise():
    right, _, cells = simulate(0.9, 0.1, 200)
    assert (right >= 0.95, sum(cells) / len(cells) <= 35) == (True, True)
    assert simulate(0.5, 0.5, 100)[1] <= 0.05


@pytest.fixture
def history(project):
    project.git("init", "-b", "main")
    project.suite(arms={"A": ARM}, tasks=[echo_task(), echo_task("other")])
    commit(project, "good", "echo yes")
    commit(project, "notes")
    commit(project, "still-good", "echo yes # tidied")
    commit(project, "crashes", "exit 3")
    project.suite(arms={"A": ARM | {"misspelt": 1}}, tasks=[echo_task()])
    commit(project, "unreadable")
    project.suite(arms={"A": ARM}, tasks=[echo_task(), echo_task("other")])
    commit(project, "mended", "echo yes # mended")
    commit(project, "culprit", "echo no")
    commit(project, "later", "echo no # tidied")
    return project


def test_it_names_the_commit_in_a_real_history_and_leaves_the_checkout_alone(history):
    history.write("bench/agent.sh", "echo yes # not committed")
    before = git(history, "status", "--porcelain=v2", "--branch"), git(history, "reflog")
    code, found = bisect(history, "--good=good")
    assert (code, found["commit"]) == (0, git(history, "rev-parse", "culprit")), found
    assert (found["probability"] >= 0.95, found["cells"] <= 35) == (True, True)
    assert (git(history, "status", "--porcelain=v2", "--branch"), git(history, "reflog")) == before


def test_it_says_when_the_ends_do_not_differ_or_the_commits_between_cannot_run(history):
    code, found = bisect(history, "--good=good", "--bad=mended")
    assert (code, found["commit"], "not shown to differ" in found["summary"]) == (10, None, True), found
    assert bisect(history, "--good=good", "--bad=notes")[1]["cells"] == 0
    history.git("checkout", "-b", "side", "unreadable")
    history.suite(arms={"A": ARM}, tasks=[echo_task()])
    commit(history, "wrong", "echo no")
    code, found = bisect(history, "--good=still-good")
    hashes = git(history, "rev-parse", "crashes", "unreadable", "wrong").split()
    assert (code, found["commit"], found["suspects"], found["passed_over"]) == (10, None, hashes, hashes[:2])
    assert "does not come before" in bisect(history, "--good=wrong", "--bad=good")[1]


def test_it_keeps_to_its_budget(project):
    project.git("init", "-b", "main")
    model = {
        "api": "scripted",
        "script": "script.yaml",
        "price": {"input": 0, "output": 1000},
        "max_output": 10,
    }
    for name, answer in (("good", "yes"), ("bad", "no")):
        project.write("bench/script.yaml", {"rules": [{"steps": [answer]}]})
        project.suite(models={"m": model}, arms={"A": {"agent": "chat", "model": "m"}}, tasks=[echo_task()])
        commit(project, name)
    code, found = bisect(project, "--good=good", "--budget=0.012", "--run-dir=out")
    assert (code, found["commit"], "the budget ran out" in found["summary"]) == (10, None, True), found
    assert 0 < json.loads((project.root / "out/report.json").read_text())["spend"]["settled_usd"] <= 0.012
