"""What the readers of other harnesses' logs give: samples, each with its outcome, and what they share to make them."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from pytest_agentbench.errors import UserError
from pytest_agentbench.llm.transcript import TranscriptEntry
from pytest_agentbench.store.records import Outcome
from pytest_agentbench.suite.textfile import MEGABYTE, json_errors, read_data
from pytest_agentbench.text import clip, encodable

MAX_BYTES = 1024 * MEGABYTE
LONGEST_DETAIL = 2000
Words = Annotated[str, AfterValidator(encodable)]
Amount = Annotated[float, Field(ge=0, lt=1e15)]
Score = Annotated[float, Field(gt=-1e15, lt=1e15)]
Moment = Annotated[datetime, AfterValidator(lambda moment: moment.replace(tzinfo=moment.tzinfo or UTC))]
EARLIEST = datetime.min.replace(tzinfo=UTC)


class Record(BaseModel):
    """The part of a log's object that we read."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)


class ArmTraits(NamedTuple):
    """What tells one arm from another. An arm is named after the traits in which it differs from the rest."""

    model: str
    agent: str = ""
    settings: str = ""
    """Any text that is equal for equal settings. It is numbered, and not shown."""


@dataclass(frozen=True)
class LoggedCell:
    suite: str
    task: str
    arm: ArmTraits
    outcome: Outcome
    cost: float | None = None
    transcript: Callable[[], Iterable[TranscriptEntry]] | None = None
    by_number: bool = False
    """It has a number for a grade, which is a pass or a failure only if all others are 0 or 1 too."""
    reply: str | None = None
    cached: bool = False
    """Its reply came from a cache, so it is no new trial beside another sample with the same reply."""


@dataclass(frozen=True)
class Log:
    path: Path
    samples: Sequence[LoggedCell]
    """In the order of their trials."""
    notes: Sequence[str]
    """Sentences on how it was read."""
    run: str | None = None
    """Logs of one run are copies or retries, and only the latest counts."""
    written: datetime = EARLIEST


def read_json(path: Path) -> object:
    return parse_json(read_data(path, MAX_BYTES), path)


def parse_json(text: str, path: Path) -> object:
    with json_errors(path):
        return json.loads(text)


def require_version(found: object, known: int, what: str, path: Path) -> None:
    if found != known:
        problem = (
            f"this is version {clip(repr(found), 40)} of {what}, and version {known} is the one that is read."
        )
        newer = isinstance(found, int | float) and found > known
        fix = "Upgrade pytest-agentbench" if newer else "Write it with a current release of that tool"
        raise UserError(f"{problem} {fix}, or give a table with task, arm, trial and passed.", path)


def token_metrics(uncached: float, output: float, read: float = 0, written: float = 0) -> dict[str, float]:
    return {
        "tokens": uncached + output + read + written,
        "input_tokens": uncached,
        "output_tokens": output,
        "cache_read_tokens": read,
        "cache_write_tokens": written,
    }


def text_of(content: object) -> str:
    """A message's content, which may be a list of typed parts."""
    if isinstance(content, list) and all(isinstance(part, Mapping) and "type" in part for part in content):
        return "\n".join(text_of(part.get("text") or f"[{part['type']}]") for part in content)
    return encodable(content if isinstance(content, str) else "" if content is None else as_json(content))


def as_json(value: object) -> str:
    return encodable(json.dumps(value, ensure_ascii=False, sort_keys=True))


class TranscriptBuilder:
    """Numbers messages and calls as the gateway's recorder does."""

    def __init__(self) -> None:
        self.entries: list[TranscriptEntry] = []
        self._calls: dict[str | None, int] = {}
        self._message = 0

    def say(self, role: str, content: object) -> None:
        self._message += 1
        self.entries.append({"role": role, "text": text_of(content), "message": self._message})

    def call(self, id: str, name: str, arguments: object) -> None:
        """Adds a call to the last message."""
        number = self._calls[id] = len(self.entries)
        text = as_json(arguments)
        self.entries.append(
            {
                "role": "call",
                "name": name,
                "text": text,
                "message": self._message,
                "call": number,
                "request": 0,
            }
        )

    def result(self, id: str | None, content: object, *, failed: bool = False) -> None:
        self.say("tool", content)
        self.entries[-1].update({"call": self._calls.get(id, -1), "failed": failed})
