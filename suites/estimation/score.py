"""Prints 100 times one minus the total variation distance between the answer and the crowd, or `invalid`."""

import json
import os
import re
from pathlib import Path


def probabilities(answer):
    try:
        numbers = json.loads(re.findall(r"\[[^\[\]]*\]", answer)[-1])
    except (IndexError, ValueError):
        return None
    if len(numbers) != 4 or not all(type(number) in (int, float) and 0 <= number <= 1 for number in numbers):
        return None
    total = sum(numbers)
    return [number / total for number in numbers] if abs(total - 1) <= 0.02 else None  # Room for rounding.


guess = probabilities(Path(os.environ["AGENTBENCH_ANSWER_FILE"]).read_text())
crowd = json.loads(Path(__file__).with_name("shares.json").read_text())
if guess is None:
    print("invalid: the answer does not end in four probabilities that add up to 1")
else:
    distance = sum(abs(ours - theirs) for ours, theirs in zip(guess, crowd, strict=True)) / 2
    print(round(100 * (1 - distance), 6))
