"""`swebench:` a test script, whose log SWE-bench's own package reads and grades."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from pytest_agentbench.checks.protocol import Check, Submission
from pytest_agentbench.errors import CellFault, suggest
from pytest_agentbench.jails.protocol import INBOX, Jail
from pytest_agentbench.store.records import CheckResult
from pytest_agentbench.suite.fields import Text
from pytest_agentbench.suite.formats.swebench import NOT_APPLICABLE, harness
from pytest_agentbench.text import clip, framed, listed

_SCRIPT = "eval.sh"
_LONGEST_LOG = 500_000
# Bash's trace when the first program after the mark is not on PATH.
_NO_RUNNER = re.compile(
    rf"Start Test Output'\n(?:\+ \w+=.*\n)*\+ .*\n.*/{re.escape(_SCRIPT)}: line \d+: (.+): command not found\n"
)


def _known_parser(name: str) -> str:
    if name not in (known := harness().log_parsers.PARSER_REGISTRY):
        raise ValueError(f"swebench has no parser '{name}'. {suggest(name, known)}")
    return name


class SweBenchCheck(Check):
    swebench: Text = Field(description="A bash script like a row's `eval_script`, which runs the tests.")
    fail_to_pass: tuple[str, ...] = Field(description="Tests that must pass.")
    pass_to_pass: tuple[str, ...] = Field(default=(), description="Tests that must pass or be skipped.")
    log_parser: Annotated[Text, AfterValidator(_known_parser)] = Field(
        description="One of the `swebench` package's, such as `parse_log_pytest`."
    )
    eval_type: Literal["pass_and_fail", "fail_only"] = Field(
        default="pass_and_fail", description="`fail_only` is for parsers that see only failures."
    )
    repo: Text = Field(default="", description="For parsers that ask.")
    version: Text = Field(default="", description="Likewise.")

    def grade(self, work: Submission) -> CheckResult:
        script = self._spec(work.task.id).eval_script

        def command(jail: Jail) -> list[str]:
            (jail.spec.inbox / _SCRIPT).write_bytes(script.encode(errors="replace"))
            # One stream, since the script's marks are on the other.
            return ["sh", "-c", 'unset BASH_ENV; exec bash "$0" 2>&1', jail.inside(f"{INBOX}/{_SCRIPT}")]

        return self.grade_log(work.task.id, work.run(command).output)

    def grade_log(self, instance: str, log: str) -> CheckResult:
        if NOT_APPLICABLE in log.partition(harness().constants.START_TEST_OUTPUT)[0]:
            raise CellFault("check_error", framed(log, NOT_APPLICABLE))
        with tempfile.NamedTemporaryFile("w", encoding="locale", errors="replace") as file:
            file.write(log)
            file.flush()
            prediction = {"instance_id": instance, "model_patch": ""}
            report = harness().grading.get_eval_report(self._spec(instance), prediction, file.name, True)[
                instance
            ]
        shown = clip(log, _LONGEST_LOG)
        if "tests_status" in report:
            return self.result(report["resolved"], framed(shown, _counts(report["tests_status"])))
        detail = framed(shown, self._why_no_results(report, log))
        # A row's own script may first install the agent's work, which could remove a program. Ours runs none of it.
        if report["infra_failure"] or (NOT_APPLICABLE in self.swebench and _NO_RUNNER.search(log)):
            raise CellFault("check_error", detail)
        return self.result(False, detail)

    def _why_no_results(self, report: Mapping[str, Any], log: str) -> str:
        if absent := _NO_RUNNER.search(log):
            return (
                f"The tests' program '{absent[1]}' is not installed. Install it, or correct the test command."
            )
        if harness().grading.parse_test_exit_code(log) == 0:
            return (
                f"The test command exited with 0, but {self.log_parser} found no test's result in its log."
                " The command must print each one, as 'pytest -rA' does."
            )
        cause = report.get("infra_failure_reason")
        return f"The log shows no whole run of the tests{f' ({cause})' if cause else ''}."

    def _spec(self, instance: str) -> Any:
        return harness().utils.make_test_spec(
            {
                "instance_id": instance,
                "image": "",
                "eval_script": self.swebench,
                "FAIL_TO_PASS": self.fail_to_pass,
                "PASS_TO_PASS": self.pass_to_pass,
                **self.model_dump(include={"log_parser", "eval_type", "repo", "version"}),
            }
        )


def _counts(status: Mapping[str, Any]) -> str:
    parts = []
    for kind in ("FAIL_TO_PASS", "PASS_TO_PASS"):
        good, bad = (status[kind][key] for key in ("success", "failure"))
        rest = f". Failed or missing: {listed(bad)}" if bad else ""
        parts.append(f"{kind}: {len(good)} of {len(good) + len(bad)}{rest}")
    return "; ".join(parts)
