"""Carries the attempts of an earlier run of `blind` to a supervisor, through that run's transcripts."""

import json
from dataclasses import asdict
from functools import cache

from pytest_agentbench import read_results

from .visible import Attempt

LONGEST = 12_000


def keep(cell, attempt):
    cell.notes.say("attempt", json.dumps(asdict(attempt)))


@cache
def transcripts_in(run):
    if not run.exists():
        return {}
    results = read_results(run)
    cells = [cell for cell in results.cells if cell.key.arm == "blind" and cell.outcome.status.final]
    return {cell.key.task: results.evidence(cell) / "transcript.jsonl" for cell in cells}


def earlier_attempts(run, task):
    transcript = transcripts_in(run).get(task)
    entries = map(json.loads, transcript.read_text().splitlines()) if transcript else ()
    return [Attempt(**json.loads(entry["text"])) for entry in entries if entry["role"] == "attempt"]


def describe(attempts):
    parts = [
        f"Attempt {number}:\n{each.answer}\nIt failed {len(each.failures)} of {each.checks} visible checks.\n"
        + "\n".join(each.failures)
        for number, each in enumerate(attempts, 1)
    ]
    return "\n\n".join(parts)[:LONGEST]
