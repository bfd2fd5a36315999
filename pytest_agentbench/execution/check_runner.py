"""Runs each check with protected files put back, in a jail that the agent has never been in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytest_agentbench.checks.protocol import Judges, Submission
from pytest_agentbench.checks.reasoning import without_reasoning
from pytest_agentbench.execution.environment import Environment
from pytest_agentbench.execution.evidence import Evidence
from pytest_agentbench.execution.grading import candidate_metrics, run_checks
from pytest_agentbench.execution.workspace import Changes
from pytest_agentbench.jails.protocol import INBOX, Jail
from pytest_agentbench.llm.json_values import dump
from pytest_agentbench.llm.transcript import Transcript
from pytest_agentbench.store.evidence import CHECKS
from pytest_agentbench.store.records import CheckResult, Work
from pytest_agentbench.suite.tasks import Step


class CheckRunner:
    def __init__(
        self, environment: Environment, agent_jail: Jail, evidence: Evidence, judges: Judges
    ) -> None:
        self._evidence, self._judges = evidence, judges
        self._environment, self._agent_jail = environment, agent_jail
        self._task, self._workspace = environment.task, environment.workspace
        self._changes: Changes | None = None
        self._put_back: set[str] = set()
        self.log: list[str] = []
        self.rewards: list[dict[str, float]] = []

    def run_step(self, step: Step, answer: str) -> list[CheckResult]:
        """In the agent's jail, while the agent still has steps to go."""
        work = Submission(
            self._task.at(step),
            [answer],
            self._workspace.path,
            (),
            lambda: self._agent_jail,
            self._agent_jail,
            rewards=self.rewards,
        )
        self.log.append(f"== step {step.name} ==")
        results = run_checks(work, self.log.append)
        self._evidence.write(CHECKS, "\n\n".join(self.log))
        return results

    def run(self, work: Work) -> tuple[list[CheckResult], dict[str, float]]:
        """The checks' results for the final answer, and metrics on its rewards and on the candidates."""
        self._entries, self._diff = self._evidence.read_transcript(), self._evidence.read_diff()
        self._transcript, self._protected = Transcript.of(self._entries), self._environment.protected_files()
        self._changes = self._environment.changes  # Saves a look at the workspace before the first check.
        results = run_checks(self._submission(work.answers), self.log.append)
        named = self.rewards[-1] if self.rewards and not work.fault else {}
        metrics = {
            f"reward_{name}": value
            for name, value in named.items()
            if name != "reward" and name.isidentifier()
        }
        grades = {work.answers[-1]: results} if work.answers else {}
        for number, candidate in enumerate(work.candidates, 1):
            if candidate not in grades:
                grades[candidate] = run_checks(self._submission([candidate]), lambda _: None)
            passed = all(result.passed for result in grades[candidate])
            self.log.append(f"== candidate {number}: {'passed' if passed else 'failed'} ==")
        if results and not results[-1].passed and self._put_back:
            note = f"\nPut back before the checks (see protect and editable): {', '.join(sorted(self._put_back)[:20])}"
            results[-1] = replace(results[-1], detail=results[-1].detail + note)
        return results, metrics | candidate_metrics([grades[candidate] for candidate in work.candidates])

    def _submission(self, answers: Sequence[str]) -> Submission:
        answers = tuple(map(without_reasoning, answers))
        fresh_jail = partial(self._fresh_jail, answers[-1] if answers else "")
        in_place = self._agent_jail if self._task.checked_in_place else None
        return Submission(
            self._task,
            answers,
            self._workspace.path,
            self._protected.own_modules,
            fresh_jail,
            in_place,
            self._transcript,
            self._entries,
            self._diff,
            self._judges,
            self.rewards,
        )

    def _fresh_jail(self, answer: str) -> Jail:
        hidden = self._task.validation
        mounts = {"/validation": hidden} if isinstance(hidden, Path) else {}
        files = {
            "AGENTBENCH_ANSWER_FILE": ("answer.txt", answer.encode()),
            "AGENTBENCH_TRANSCRIPT_FILE": ("transcript.json", dump(self._transcript.to_json())),
        }
        env = {key: f"{INBOX}/{name}" for key, (name, _) in files.items()}
        if self._task.patch:
            jail = self._environment.patched_jail(mounts, env)
        else:
            self._restore_protected()
            jail = self._environment.new_jail(mounts, env, {})
        for name, content in files.values():
            (jail.spec.inbox / name).write_bytes(content)
        return jail

    def _restore_protected(self) -> None:
        # An earlier check ran the agent's code, which may have planted something for this one.
        changes, self._changes = self._changes, None
        if changes is None:
            changes = Changes.between(self._workspace.at_copy, self._workspace.snapshot())
        if new := set(self._protected.restore(changes)) - self._put_back:
            self._put_back |= new
            self.log.append(f"Put back as the task had them: {', '.join(sorted(new)[:100])}")
