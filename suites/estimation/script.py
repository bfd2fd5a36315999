"""The stand-in model. It knows no answers: an option gets the mean share that it had in the examples shown."""

import json
import re
from statistics import fmean

OPTION = re.compile(r"^[A-D]\. (.+)$", re.M)


def reply(conversation):
    texts = [message.text for message in conversation.messages if message.role != "model"]
    if conversation.tools and conversation.step == 0:
        return {"call": "search", "arguments": {"query": conversation.prompt}}
    if conversation.tools and conversation.step <= 3:
        found = list(json.loads(texts[1]))
        return {"call": "open_example", "arguments": {"example_id": found[conversation.step - 1]}}

    seen = {}
    for example in "\n\n".join(texts).split("\n\n"):
        question, _, shares = example.partition("\nShares: ")
        if shares:
            for option, share in zip(OPTION.findall(question), json.loads(shares), strict=True):
                seen.setdefault(option, []).append(share)
    weights = [
        fmean(seen.get(option, [0.25])) * conversation.random.uniform(0.8, 1.2)
        for option in OPTION.findall(conversation.prompt)[-4:]
    ]
    return json.dumps([round(weight / sum(weights), 3) for weight in weights])
