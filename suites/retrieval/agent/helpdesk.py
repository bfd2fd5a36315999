"""Answers a customer from the passages that share most words with the question."""

import json
import os
import re
from pathlib import Path
from urllib.request import Request, urlopen

PASSAGES = [
    f"[{file.name}] {line}"
    for file in sorted(Path("docs").iterdir())
    for line in file.read_text().splitlines()
]


def words(text):
    return set(re.findall(r"\w{4,}", text.lower()))


def answer(question):
    ranked = sorted(PASSAGES, key=lambda passage: -len(words(passage) & words(question)))
    system = "\n".join(
        ["Answer from these passages, and name the file.", *ranked[: int(os.environ["PASSAGES"])]]
    )
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    body = json.dumps({"model": os.environ["AGENTBENCH_MODEL"], "messages": messages}).encode()
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "Content-Type": "application/json"}
    with urlopen(Request(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body, headers)) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]
