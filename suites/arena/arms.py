"""The worker's loop, alone and under a supervisor."""

import re
from functools import cache
from pathlib import Path

from . import evidence
from .visible import asserts_in, examples_in, try_answer

ASSERTS = 6
DRAWS = 5
REPAIRS = 2

WRITE_ASSERTS = f"Write {ASSERTS} asserts that a correct version of this function passes, each on one line."
SOLVE = "Complete this Python function. Reply with the whole function in one code block."
SUPERVISE = (
    "A weaker programmer will write this function. Tell them what is easy to get wrong, and give them a plan."
    " Use under 400 tokens, and no code."
)
FENCED = re.compile(r"(`{3,}|~{3,}).*?(?:\1|\Z)", re.S)
CODE_LINE = re.compile(r"^[ \t]*(?:def \w+\(.*|import \w+|from \w+ import .*)$(?:\n[ \t]+.*)*", re.M)


def blind(cell):
    return work(cell, plan="")


def supervised(cell):
    attempts = evidence.earlier_attempts(
        Path(__file__).parent / cell.arm.options["earlier_run"], cell.task.id
    )
    cell.label("evidence", "earlier attempts" if attempts else "none")
    question = f"{cell.prompt}\n\n{evidence.describe(attempts)}"
    # The length is asked for in words: under a low limit, a reasoning model spends it all on thought.
    said = cell.model("supervisor").ask(question, system=SUPERVISE, temperature=0.2, max_output=8000)
    plan = CODE_LINE.sub("", FENCED.sub("", said)).strip()
    cell.record("plan_leaked", plan != said.strip())
    cell.record("plan_empty", not plan)
    return work(cell, plan)


def solo(cell):
    return cell.model().ask(cell.prompt, system=SOLVE)


def work(cell, plan):
    worker = cell.model()
    own = asserts_in(worker.ask(cell.prompt, system=WRITE_ASSERTS))[:ASSERTS]
    checks = list(dict.fromkeys(examples_in(cell.prompt, cell.task.data["entry_point"]) + own))
    problem = f"{cell.prompt}\n\nFollow this plan:\n{plan}" if plan else cell.prompt

    @cache
    def judge(answer):
        attempt = try_answer(cell, answer, checks)
        evidence.keep(cell, attempt)
        return attempt

    def draw(prompt):
        return judge(worker.ask(prompt, system=SOLVE, temperature=0.8))

    candidates = [draw(problem) for _ in range(DRAWS)]
    for candidate in candidates:
        cell.offer(candidate.answer)
    best = min(candidates, key=lambda attempt: len(attempt.failures))

    ending = "already passing" if checks else "no signal"
    for _ in range(REPAIRS):
        if not best.failures:
            break
        failures = "\n".join(best.failures)
        repair = draw(f"{problem}\n\nYour answer:\n{best.answer}\n\nRepair it. It fails:\n{failures}")
        if len(repair.failures) < len(best.failures):
            best = repair
        ending = "out of rounds" if best.failures else "repaired"
    cell.label("ending", ending)
    return best.answer
