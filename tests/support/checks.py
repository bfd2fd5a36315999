"""Grades with a check's own class, for cases too many to run as cells."""

from pathlib import Path

from pytest_agentbench import Submission, Task, Transcript
from pytest_agentbench.checks.reasoning import without_reasoning
from pytest_agentbench.plugin.builtin import pytest_agentbench_checks
from pytest_agentbench.suite.loading import TaskLoader
from pytest_agentbench.suite.parsing import parse
from pytest_agentbench.suite.suites import read_suite

KINDS = pytest_agentbench_checks()


def grade(check, answer="", calls=(), observed=True):
    if isinstance(check, dict):
        check = parse(KINDS[next(iter(check))], check, Path("task.yaml"))
    transcript = Transcript(tool_calls=list(calls), observed=observed)
    return check.grade(Submission(Task(), [without_reasoning(answer)], Path(), (), None, None, transcript))


def tasks_of(project, file, rows, **templates):
    project.write(f"bench/{file}", rows)
    suite = project.suite(datasets=[{"file": file, "prompt": "Go.", **templates}])
    return [placed.task for placed in TaskLoader(read_suite(suite), KINDS, {}).tasks()]
