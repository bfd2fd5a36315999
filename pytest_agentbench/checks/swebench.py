"""`swebench:` a test script, whose log SWE-bench's own package reads and grades."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from pytest_agentbench.checks.protocol import Check, Submission
from pytest_agentbench.errors import CellFault, suggest
from pytest_agentbench.jails.protocol import INBOX, Jail
from pytest_agentbench.store.records import CheckResult
from pytest_agentbench.suite.fields import Text
from pytest_agentbench.suite.formats.swebench import NOT_APPLICABLE, harness
from pytest_agentbench.text import clip, listed

_SCRIPT = "eval.sh"
_LONGEST_LOG = 500_000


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
            raise CellFault("check_error", log)
        with tempfile.NamedTemporaryFile("w", encoding="locale", errors="replace") as file:
            file.write(log)
            file.flush()
            prediction = {"instance_id": instance, "model_patch": ""}
            report = harness().grading.get_eval_report(self._spec(instance), prediction, file.name, True)[
                instance
            ]
        detail = "\n".join([clip(log, _LONGEST_LOG), *_summary(report)])
        if report["infra_failure"]:
            raise CellFault("check_error", detail)
        return self.result(report["resolved"], detail)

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


def _summary(report: Mapping[str, Any]) -> Iterator[str]:
    if "tests_status" not in report:
        cause = report.get("infra_failure_reason")
        yield f"The log shows no whole run of the tests{f' ({cause})' if cause else ''}."
        return
    for kind in ("FAIL_TO_PASS", "PASS_TO_PASS"):
        good, bad = (report["tests_status"][kind][key] for key in ("success", "failure"))
        rest = f". Failed or missing: {listed(bad)}" if bad else ""
        yield f"{kind}: {len(good)} of {len(good) + len(bad)}{rest}"
