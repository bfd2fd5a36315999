"""The checks that the worker may see: the docstring's examples and its own asserts."""

import ast
import json
import re
from dataclasses import dataclass

from pytest_agentbench import code_of

RUNNER = """
import json, signal, sys

def give_up(*_):
    raise TimeoutError("it took over 2 seconds")

signal.signal(signal.SIGALRM, give_up)
program, checks = json.load(sys.stdin)
failures = []
for check in checks:
    signal.alarm(2)
    try:
        exec(f"{program}\\n{check}", {"__name__": "answer"})
    except BaseException as error:
        failures.append(f"{check}  # {type(error).__name__}: {str(error)[:200]}")
    signal.alarm(0)
print("\\n" + json.dumps(failures))
"""


@dataclass(frozen=True)
class Attempt:
    """All that a supervisor learns of an answer. A hidden result has no place here."""

    answer: str
    failures: list[str]
    checks: int


def is_assert(line):
    try:
        return [type(statement) for statement in ast.parse(line).body] == [ast.Assert]
    except (SyntaxError, ValueError):
        return False


def asserts_in(text):
    return [line for line in map(str.strip, text.splitlines()) if is_assert(line)]


def examples_in(problem, function):
    """Docstrings give a call's result on the next line, or after `==` or an arrow."""
    pattern = rf"(?<!def )\b({function}\(.*\))(?: *(?:==>|==|=>|->|➞) *|\n *)(.+)"
    examples = []
    for call, result in re.findall(pattern, problem):
        try:
            examples.append(f"assert {call} == {ast.literal_eval(result.strip())!r}")
        except (SyntaxError, ValueError):
            continue  # Prose, not a value.
    return list(filter(is_assert, examples))


def try_answer(cell, answer, checks):
    program = cell.prompt + code_of(answer, after=cell.prompt)
    done = cell.run(["python", "-I", "-c", RUNNER], stdin=json.dumps([program, checks]), timeout=30)
    try:
        failures = json.loads(done.stdout.splitlines()[-1])
    except (IndexError, ValueError):
        failures = [f"{check}  # the program crashed" for check in checks]
    return Attempt(answer, failures, len(checks))
