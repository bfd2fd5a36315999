"""Runs each check with protected files put back, in a jail that the agent has never been in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

from pytest_agentbench.checks.protocol import Judges, Submission
from pytest_agentbench.checks.reasoning import without_reasoning
from pytest_agentbench.checks.tests import PytestCheck
from pytest_agentbench.execution.evidence import Evidence
from pytest_agentbench.execution.grading import candidate_metrics, run_checks
from pytest_agentbench.execution.reference_work import ask_reference
from pytest_agentbench.execution.task_files import TaskFiles
from pytest_agentbench.execution.workplace import Workplace
from pytest_agentbench.execution.workspace import Changes
from pytest_agentbench.jails.fallback_pytest import FALLBACK_PYTEST, fallback_pytest
from pytest_agentbench.jails.protocol import INBOX, Jail
from pytest_agentbench.llm.json_values import dump
from pytest_agentbench.llm.transcript import Transcript
from pytest_agentbench.store.evidence import CHECKS
from pytest_agentbench.store.records import CheckResult, Work
from pytest_agentbench.suite.tasks import CheckSpec, Step
from pytest_agentbench.text import listed


class CheckRunner:
    def __init__(self, workplace: Workplace, agent_jail: Jail, evidence: Evidence, judges: Judges) -> None:
        self._evidence, self._judges = evidence, judges
        self._workplace, self._agent_jail = workplace, agent_jail
        self._task, self._workspace = workplace.task, workplace.workspace
        self._changes: Changes | None = None
        self._put_back: set[str] = set()
        self.log: list[str] = []
        self.put_back: list[str] = []
        """Those of the agent's own changes that were undone."""
        self.labels: dict[str, str] = {}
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
        self._transcript, self._protected = Transcript.of(self._entries), self._workplace.protected_files()
        self._changes = self._workplace.changes  # Saves a look at the workspace before the first check.
        results = run_checks(self._submission(work.answers), self.log.append)
        results = list(map(self._with_rewritten_tests, self._task.checks, results))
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
            passed = all(result.passed for result in grades[candidate] if result.required)
            self.log.append(f"== candidate {number}: {'passed' if passed else 'failed'} ==")
        self.put_back = [
            name
            for name in work.changed
            if not self._put_back.isdisjoint(map(str, (PurePosixPath(name), *PurePosixPath(name).parents)))
            or (name.endswith("/") and any(root.startswith(name) for root in self._put_back))
        ]
        if results and not results[-1].passed and self._put_back:
            note = f"\nPut back before the checks (see protect and editable): {', '.join(sorted(self._put_back)[:20])}"
            results[-1] = replace(results[-1], detail=results[-1].detail + note)
        return results, metrics | candidate_metrics([grades[candidate] for candidate in work.candidates])

    def _with_rewritten_tests(self, check: CheckSpec, result: CheckResult) -> CheckResult:
        """Failing tests that the agent had rewritten is tampering, unless hidden tests may call for a rewrite."""
        if result.reason != "check_failed" or not check.test_paths or self._task.validation:
            return result
        if not (names := sorted(self._protected.rewritten)):
            return result
        detail = (
            f"The agent rewrote {listed(names)}, and the tests fail as the task had them.\n{result.detail}"
        )
        return replace(result, reason="tampering", detail=detail)

    def _submission(self, answers: Sequence[str]) -> Submission:
        answers = tuple(without_reasoning(self._evidence.restored(answer)) for answer in answers)
        fresh_jail = partial(self._fresh_jail, answers[-1] if answers else "")
        in_place = self._agent_jail if self._task.checked_in_place else None
        files = TaskFiles.of(self._task)
        return Submission(
            self._task,
            answers,
            self._workspace.path,
            files.own_modules,
            fresh_jail,
            in_place,
            self._transcript,
            self._entries,
            self._diff,
            self._judges,
            self.rewards,
            files.packages,
            self.labels,
            partial(ask_reference, self._workplace, self._reference_submission),
        )

    def _reference_submission(self, workspace: Path, answer: str) -> Submission:
        fresh_jail = partial(self._fresh_jail, answer, workspace)
        work = self._submission([answer])
        return replace(work, workspace=workspace, fresh_jail=fresh_jail, diff="", labels={}, reference=None)

    def _fresh_jail(self, answer: str, reference: Path | None = None) -> Jail:
        hidden = self._task.validation
        mounts = {"/validation": hidden} if isinstance(hidden, Path) else {}
        files = {
            "AGENTBENCH_ANSWER_FILE": ("answer.txt", answer.encode()),
            "AGENTBENCH_TRANSCRIPT_FILE": ("transcript.json", dump(self._transcript.to_json())),
        }
        env = {key: f"{INBOX}/{name}" for key, (name, _) in files.items()}
        env |= {"AGENTBENCH_VALIDATION": "/validation"} if mounts else {}
        if self._task.environment and any(isinstance(check, PytestCheck) for check in self._task.checks):
            mounts[FALLBACK_PYTEST], env["AGENTBENCH_FALLBACK_PYTEST"] = fallback_pytest(), FALLBACK_PYTEST
        if reference:
            jail = self._workplace.new_jail(mounts, env, {}, workspace=reference)
        elif self._task.patch:
            jail = self._workplace.patched_jail(mounts, env)
        else:
            self._restore_protected()
            jail = self._workplace.new_jail(mounts, env, {})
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
