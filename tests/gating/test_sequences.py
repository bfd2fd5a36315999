"""Whatever has happened in a project before, history neither passes a broken agent nor stops a sound one."""

import os
import tempfile
from pathlib import Path

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from pytest_agentbench.store import trees
from tests.support.project import Project, echo_task

TASKS = ("a", "b", "c")
GATES = ("--gate=prod.broken_tasks == 0", "--gate=high(prod.pass_rate - 'prod:main'.pass_rate) >= 0")
OF_MAIN = ("--arms=prod:main", "--trials=auto", "--gate=pass_rate >= 0")
OF_PULL_REQUEST = ("--arms=prod:main,prod", "--confirm", "--trials=auto", *GATES)
AGENT = """
    from pathlib import Path

    def act(cell):
        return "no" if cell.task.id in Path("prompt.md").read_text() else "yes"
"""
# Ends pytest as a kill would, when so many cells have begun.
KILLER = """
    import itertools, os, signal

    begun = itertools.count()

    def pytest_runtest_call():
        if str(next(begun)) == os.environ.get("KILL_AT"):
            os.kill(os.getpid(), signal.SIGKILL)
"""
subsets = st.frozensets(st.sampled_from(TASKS), max_size=2)
kills = st.none() | st.integers(0, 12)


class History(RuleBasedStateMachine):
    """The agent says "no" on the tasks that its prompt names, and a task's check wants "no" if it is inverted."""

    def __init__(self):
        super().__init__()
        self.top = Path(tempfile.mkdtemp(prefix="ab-"))
        for name in ("project", "home", "tmp"):
            (self.top / name).mkdir()
        self.project = Project(self.top / "project", self.top / "home", self.top / "tmp")
        self.runs, self.prompt, self.inverted = [], frozenset(), frozenset()

    def teardown(self):
        try:
            if self.runs:
                self.pull_request(None)
        finally:
            trees.remove(self.top)

    def pytest(self, *options, kill=None):
        self.runs.append(f"runs/{len(self.runs):03}")
        self.project.env["KILL_AT"] = str(kill)
        return self.project.pytest("bench", "--reuse=runs", *options, into=self.runs[-1])

    def passed(self, prompt):
        return {task for task in TASKS if (task in prompt) == (task in self.inverted)}

    @initialize(prompt=subsets)
    def start(self, prompt):
        for name, text in {"agent.py": AGENT, "conftest.py": KILLER, ".gitignore": "__pycache__"}.items():
            self.project.write(name, text)
        self.project.git("init", "-b", "main")
        self.edit_the_agent(prompt)
        self.edit_checks(frozenset())
        self.commit()
        self.run_main(None)

    @rule(prompt=subsets)
    def edit_the_agent(self, prompt):
        self.prompt = prompt
        self.project.write("prompt.md", " ".join(sorted(prompt)))

    @rule(inverted=subsets)
    def edit_checks(self, inverted):
        self.inverted = inverted
        tasks = [echo_task(task, wanted="no" if task in inverted else "yes") for task in TASKS]
        self.project.suite(
            arms={"prod": {"python": "agent:act"}}, tasks=tasks, jail={"kind": "none"}, max_trials=5
        )

    @rule()
    def commit(self):
        self.project.git("add", "agent.py", "conftest.py", ".gitignore", "prompt.md", "bench", "pytest.ini")
        self.project.git("commit", "--allow-empty", "-m", "Change")
        self.committed = self.prompt

    @rule(kill=kills)
    def run_main(self, kill):
        self.pytest(*OF_MAIN, kill=kill)

    @rule(task=st.sampled_from(TASKS), arms=st.sampled_from(["prod:main", "prod:main,prod"]))
    def run_one_task(self, task, arms):
        self.pytest(f"--arms={arms}", "--trials=20", "-k", f"{task}[")

    @rule(kill=kills)
    def pull_request(self, kill):
        self.judge(self.pytest(*OF_PULL_REQUEST, kill=kill))

    @precondition(lambda self: self.runs)
    @rule(back=st.integers(1, 3), kill=kills)
    def regrade(self, back, kill):
        self.project.env["KILL_AT"] = str(kill)
        self.project.agentbench("regrade", self.runs[-back:][0])

    @precondition(lambda self: self.runs)
    @rule()
    def resume(self):
        self.project.env["KILL_AT"] = ""
        if (self.project.root / self.runs[-1] / "journal.sqlite").exists():
            run = self.project.pytest("bench", "--resume", into=self.runs[-1])
            if run.code != 4 and run.report["run"]["confirm"]:
                self.judge(run)

    @rule(keep=st.integers(1, 3))
    def clean(self, keep):
        self.project.agentbench("clean", "runs", f"--keep={keep}", "--yes")

    def judge(self, run):
        before, after = self.passed(self.committed), self.passed(self.prompt)
        if before - after or not after:  # This covers all that a fresh run of both arms would fail.
            assert run.code != 0, run
        elif self.prompt == self.committed and run.code >= 0:
            assert run.code == 0, run


def test_no_sequence_of_runs_edits_and_kills_leads_to_a_wrong_gate():
    examples = 40 if os.environ.get("AGENTBENCH_THOROUGH") else 3
    options = settings(
        max_examples=examples,
        stateful_step_count=12,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(19)(History), settings=options)
