"""Ways to predict a crowd. They read only the reference pool, never the file of targets."""

import json
import re
from pathlib import Path
from random import Random
from statistics import fmean

from pytest_agentbench import ToolError, ToolLoop

EXAMPLES = 3
REFERENCE = [
    json.loads(line) for line in Path(__file__).with_name("reference.jsonl").read_text().splitlines()
]


def pool_for(cell):
    """Should a target or its near-duplicate ever be put in the pool, it still cannot be opened."""
    return [row for row in REFERENCE if row["id"] != cell.task.id and row["group"] != cell.task.group]


def most_like(text, pool):
    wanted = set(re.findall(r"\w+", text.lower()))

    def likeness(row):
        words = set(re.findall(r"\w+", row["question"].lower()))
        return len(words & wanted) / len(words | wanted)

    return sorted(pool, key=likeness, reverse=True)


def solved(row):
    return f"{row['question']}\nShares: {row['shares']}"


def predict(cell, examples=()):
    cell.record("examples_opened", len(examples))
    return cell.model().ask("\n\n".join([*map(solved, examples), cell.prompt]), system=cell.system)


def random_examples(cell):
    return predict(cell, Random(cell.seed).sample(pool_for(cell), EXAMPLES))


def similar_examples(cell):
    return predict(cell, most_like(cell.prompt, pool_for(cell))[:EXAMPLES])


def learn(cell):
    pool = {row["id"]: row for row in pool_for(cell)}
    opened = set()
    cell.record("examples_opened", 0)

    def search(query: str) -> str:
        """List the solved questions that are most like the query, each with its id."""
        return json.dumps({row["id"]: row["question"] for row in most_like(query, pool.values())[:8]})

    def open_example(example_id: str) -> str:
        """Show how the crowd answered a solved question. You may open three."""
        if example_id not in pool:
            raise ToolError("no solved question has that id")
        if len(opened | {example_id}) > EXAMPLES:
            raise ToolError(f"you have opened {EXAMPLES} already. Give your answer")
        opened.add(example_id)
        cell.record("examples_opened", len(opened))
        return solved(pool[example_id])

    return ToolLoop(cell, [search, open_example]).run(cell.prompt)


def uniform(cell):
    cell.record("cost", 0)  # An arm on the host with no model has an unknown cost otherwise.
    return json.dumps([0.25] * 4)


def constant(cell):
    cell.record("cost", 0)
    return json.dumps([fmean(row["shares"][option] for row in pool_for(cell)) for option in range(4)])
