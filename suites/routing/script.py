"""The stand-in models. They follow each mission's solution, and the small one sometimes misreads a label."""

import json
import shlex
from pathlib import Path

import yaml

TASKS = yaml.safe_load(Path(__file__).with_name("suite.yaml").read_text())["tasks"]
STEPS = {
    task["id"]: [shlex.split(line)[2:] for line in task["solution_command"].splitlines()] for task in TASKS
}


def reply(conversation):
    steps, random = STEPS[conversation.task], conversation.random
    if "Pick a model" in conversation.system:
        return json.dumps({"model": "second", "confidence": round(random.uniform(0.3, 0.9), 2)})
    if not conversation.tools:
        goal_met = conversation.prompt.count("\ndone: ") == len(steps)
        return json.dumps({"goal_met": goal_met, "cheap": round(random.random(), 2)})

    done = sum(each.role == "tool" and not each.text.startswith("Error") for each in conversation.messages)
    if done == len(steps):
        return "The mission is done."
    action, *values = steps[done]
    if conversation.model == "small" and action == "click" and random.random() < 0.3:
        values = ["Submit"]
    names = next(tool.parameters["required"] for tool in conversation.tools if tool.name == action)
    return {"call": action, "arguments": dict(zip(names, values, strict=True))}
