"""Makes a row of `tasks.jsonl` of each user turn in an agent's traces."""

from __future__ import annotations

import hashlib
import heapq
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pytest_agentbench.importers.traces.conversations import Skipped, read_conversations
from pytest_agentbench.importers.traces.spool import grouped
from pytest_agentbench.importers.traces.turns import RecordedTurn
from pytest_agentbench.llm.conversation import Message
from pytest_agentbench.redaction import REDACTED, Redactor, is_secret_name, secrets_in, without_secret_shapes
from pytest_agentbench.store.hashing import digest

Row = dict[str, Any]
_PERSONAL = {
    "mail addresses": re.compile(r"(?<=[\w+-])@[\w-]+(\.[\w-]+)*\.[a-z]{2,}\b", re.I),
    "phone numbers": re.compile(
        r"(?<![\w.-])(\+\d[\d ().-]{7,17}\d"
        r"|(\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}|0\d{2,4}[ /]\d[\d ]{4,9}\d)(?![\w-])"
    ),
}


class TraceImport:
    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths, self._redactor = paths, Redactor(secrets_in(os.environ))
        self._groups: dict[str, tuple[int, str]] = {}
        self.skipped = Skipped()
        self.conversations = self.turns = self.repeats = 0
        self.remarks: dict[str, list[str]] = defaultdict(list)
        """From what was found in rows, such as mail addresses, to their ids."""

    def rows(self, sample: int | None = None, seed: int = 0) -> Iterator[Row]:
        """Every file is read before the first row comes, so that a bad one leaves nothing half written."""
        rows = self._merged()
        if sample:
            rows = iter(heapq.nsmallest(sample, rows, key=lambda row: digest([seed, row["id"]])))
        for row in rows:
            text = json.dumps(row, ensure_ascii=False).replace("\\n", " ")
            kinds = [kind for kind, pattern in _PERSONAL.items() if pattern.search(text)]
            for kind in kinds + ["secrets"] * (REDACTED[:-1] in text):
                self.remarks[kind].append(row["id"])
            yield row

    def _merged(self) -> Iterator[Row]:
        for name, found in grouped(self._turns()):
            # Until it is answered, each request of a turn may be logged as a conversation of its own.
            place, turn = max(
                found, key=lambda each: (bool(each[1].answer), not each[1].answer and len(each[1].calls))
            )
            self.repeats += len(found) - 1
            if not turn.prompt:
                self.skipped.add("turn", "the user sent no text", place)
            elif not (turn.answer or turn.calls):
                self.skipped.add("turn", "the agent gave no reply", place)
            else:
                yield self._row(name, turn)

    def _turns(self) -> Iterator[tuple[str, tuple[str, RecordedTurn]]]:
        for session, traces in read_conversations(self._paths, self.skipped):
            placed = [(place, turn, _hashes(turn)) for place, turns in traces for turn in turns]
            longest = max((hashes for _, _, hashes in placed), key=len)
            group = (len(longest), digest(session or longest[-1])[:8])
            # A turn that several conversations have goes with the longest.
            for name in {*longest, *(hashes[-1] for _, _, hashes in placed)}:
                self._groups[name] = max(self._groups.get(name, group), group)
            self.conversations, self.turns = self.conversations + 1, self.turns + len(placed)
            yield from ((hashes[-1], (place, turn)) for place, turn, hashes in placed)

    def _row(self, name: str, turn: RecordedTurn) -> Row:
        roles = {"user": "user", "model": "assistant"}
        calls = [
            {"name": call.name, "arguments": call.arguments or {}} for call in (*turn.calls, *turn.by_code)
        ]
        row: Row = self._redacted(
            {
                "history": [{"role": roles[each.role], "content": each.text} for each in turn.history],
                "prompt": turn.prompt,
                "calls": calls,
                "answer": turn.answer,
            }
        )
        words = re.findall(r"\b[a-z]+\b", re.sub(r"\S*[@\d]\S*|['\u2019]", "", row["prompt"][:200].lower()))[
            :4
        ]
        names = {"id": "-".join([*words, name[:8]]), "group": self._groups[name][1]}
        return {**names, **row, "succeeded": turn.succeeded}

    def _redacted(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: self._redacted(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self._redacted(item, key) for item in value]
        if (
            is_secret_name(key)
            and key.lower() not in ("key", "keys")
            and value
            and isinstance(value, str | int)
        ):
            return REDACTED
        return without_secret_shapes(self._redactor.text(value)) if isinstance(value, str) else value


def _hashes(turn: RecordedTurn) -> list[str]:
    """Returns a hash of the conversation up to each of the user's messages, this turn's last."""
    hasher, found = hashlib.sha256(), []
    for message in (*turn.history, Message("user", turn.prompt)):
        hasher.update(json.dumps([message.role, message.text.split()]).encode())
        found += [hasher.hexdigest()[:16]] * (message.role == "user")
    return found
