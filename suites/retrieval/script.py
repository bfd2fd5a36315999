"""Stands in for the agent's model, and for the judge."""

import json
import re


def reply(conversation):
    if conversation.model == "grader":
        material = json.loads(conversation.prompt)
        given = " ".join(turn.get("system prompt", "") for turn in material["context"])
        is_grounded = material["answer"].partition(" [")[0] in given
        return f"VERDICT: {'PASS' if is_grounded else 'FAIL'}"
    if not (found := re.search(r"\[(\S+)\] (.*)", conversation.system)):
        return "Most shops allow 30 days."
    return f"{found[2]} [{found[1]}]"
