"""Writes reference.jsonl and questions.jsonl: made-up polls, answered by a simulated crowd.

Each option has an appeal that lasts from poll to poll, so solved examples do tell of other questions.
"""

import json
import math
from pathlib import Path
from random import Random

SEED = 1
CROWD = 500
TOPICS = {
    "drink": ["coffee", "green tea", "lemonade", "cocoa", "tap water", "ginger beer"],
    "snack": ["almonds", "popcorn", "an apple", "crackers", "dark chocolate", "olives"],
    "pastime": ["a crossword", "a podcast", "a novel", "cards", "sketching", "a nap"],
    "music": ["jazz", "folk", "techno", "opera", "reggae", "piano"],
    "gift": ["flowers", "a candle", "socks", "a cookbook", "honey", "a puzzle"],
    "colour": ["navy", "mustard", "grey", "crimson", "teal", "lilac"],
}
OCCASIONS = ["a rainy Sunday", "a long train ride", "a birthday", "a picnic", "a late shift", "a new home"]
SPLITS = ["reference"] * 4 + ["development", "final"]
WORDINGS = ["Which {topic} would you pick for {occasion}?", "For {occasion}, which {topic} is best?"]


def polls(random):
    for topic, choices in TOPICS.items():
        appeal = {choice: random.gauss(0, 0.9) for choice in choices}
        for occasion, split in zip(random.sample(OCCASIONS, len(SPLITS)), SPLITS, strict=True):
            # Both wordings are one group, and a group lies in one split.
            group = f"{topic}-{occasion.split()[-1].lower()}"
            weight = {
                each: math.exp(appeal[each] + random.gauss(0, 0.3)) for each in random.sample(choices, 4)
            }
            for number, wording in enumerate(WORDINGS, 1):
                options = random.sample(list(weight), 4)
                votes = random.choices(options, [weight[option] for option in options], k=CROWD)
                lines = [f"{letter}. {option}" for letter, option in zip("ABCD", options, strict=True)]
                yield {
                    "id": f"{group}-{number}",
                    "group": group,
                    "split": split,
                    "source": "generated",
                    "question": "\n".join([wording.format(topic=topic, occasion=occasion), *lines]),
                    "shares": [votes.count(option) / CROWD for option in options],
                }


if __name__ == "__main__":
    rows = list(polls(Random(SEED)))
    for name, splits in {"reference": ["reference"], "questions": ["development", "final"]}.items():
        lines = [json.dumps(row) + "\n" for row in rows if row["split"] in splits]
        Path(__file__).with_name(f"{name}.jsonl").write_text("".join(lines))
