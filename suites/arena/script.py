"""The stand-in models. They give recorded answers from the files below, and without those solve nothing."""

import json
from pathlib import Path

PLAN = "Read the docstring twice. Handle empty input first, then check each example in your head."


def recorded(name):
    path = Path(__file__).with_name(name)
    rows = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
    return {row["task_id"]: row["completion"] for row in rows if row["completion"].strip()}


FIRST_TRY = recorded("gpt4-single.jsonl")
SECOND_TRY = FIRST_TRY | recorded("gpt4-reflexion.jsonl")


def reply(conversation):
    if "asserts" in conversation.system:
        return "The docstring's examples are all that I can think of."
    if "plan" in conversation.system:
        return PLAN
    answers = SECOND_TRY if conversation.model == "strong" or PLAN in conversation.prompt else FIRST_TRY
    return answers.get(conversation.task, "    raise NotImplementedError")
