"""From exports in any format to conversations, each a list of turns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_agentbench.errors import UserError, shown_path
from pytest_agentbench.importers.traces import langfuse, langsmith, otel
from pytest_agentbench.importers.traces.files import objects_in
from pytest_agentbench.importers.traces.messages import is_cut_off, messages_in, unknown_roles
from pytest_agentbench.importers.traces.spans import TraceSpan, first
from pytest_agentbench.importers.traces.spool import grouped
from pytest_agentbench.importers.traces.turns import RecordedTurn, turns_of_chat, turns_of_trace
from pytest_agentbench.llm.json_values import Object, as_object, as_objects

_FORMATS = {module.NAME: module for module in (langsmith, otel, langfuse)}
_CHAT = "OpenAI chat messages"
_NO_CONTENT = (
    "its model calls have no content. Switch that on in your instrumentation, as with"
    " OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
)
_CUT_OFF = (
    "its messages are cut off or damaged. Raise your exporter's limit on length, such as"
    " OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"
)
Source = tuple[str, list[RecordedTurn]]
"""Where a trace stands, as `file:line`, and its turns."""


@dataclass
class Skipped:
    """What made no task, by its kind and the cause."""

    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    first_places: dict[tuple[str, str], str] = field(default_factory=dict)

    def add(self, kind: str, cause: str, place: str) -> None:
        self.counts[kind, cause] += 1
        self.first_places.setdefault((kind, cause), place)


def read_conversations(paths: Sequence[Path], skipped: Skipped) -> Iterator[tuple[str, list[Source]]]:
    """Yields each conversation's session id, or "" if it has none, and its traces in order."""
    for (session, _), traces in grouped(_traces(paths, skipped)):
        traces.sort(key=lambda trace: trace[1][0].start)
        previous: RecordedTurn | None = None
        for turn in (turn for _, turns in traces for turn in turns if session):
            if previous and not turn.history:  # The provider or the server kept it.
                is_same_turn = previous.prompt == turn.prompt and not previous.answer
                turn.history = previous.history if is_same_turn else previous.said
            previous = turn
        yield session, traces


def _traces(paths: Sequence[Path], skipped: Skipped) -> Iterator[tuple[tuple[str, int], Source]]:
    records = (record for path in paths for record in _records(path, skipped))
    for number, ((name, _), found) in enumerate(grouped(records)):
        place, values = found[0][0], [value for _, value in found]
        if name == _CHAT and (roles := unknown_roles(values[0]["messages"])):
            cause = f"the role {roles[0][:40]!a} is not known. Write user, assistant, tool or system"
            skipped.add("trace", cause, place)
            continue
        try:
            spans = [] if name == _CHAT else list(_FORMATS[name].spans(values))
            turns = (
                turns_of_trace(spans)
                if spans
                else turns_of_chat(messages_in(values[0].get("messages"), "user"))
            )
            is_cut = bool(spans) and _has_cut_text(spans, turns)
        except (ValueError, RecursionError) as error:
            skipped.add("trace", f"it cannot be read as {name} ({type(error).__name__})", place)
            continue
        if is_cut:
            skipped.add("trace", _CUT_OFF, place)
        elif turns:
            session = next((span.session for span in spans if span.session), "")
            yield (session, 0 if session else number), (place, turns)
        elif (models := [span for span in spans if span.kind == "model"]) and not any(
            each.asked for each in models
        ):
            skipped.add("trace", _NO_CONTENT, place)
        else:
            cause = "no message of a user has a reply" if models or name == _CHAT else "it has no model call"
            skipped.add("trace", cause, place)


def _has_cut_text(spans: Sequence[TraceSpan], turns: Sequence[RecordedTurn]) -> bool:
    """What cannot be read as messages is taken for one plain text, which would become a prompt or an answer."""
    logs = (log for span in spans if span.kind == "model" for log in (span.asked, span.replied))
    texts = [log[0].text for log in logs if len(log) == 1]
    return any(map(is_cut_off, [*texts, *(text for turn in turns for text in (turn.prompt, turn.answer))]))


def _records(path: Path, skipped: Skipped) -> Iterator[tuple[tuple[str, str], tuple[str, Object]]]:
    is_known = False
    for number, (line, value) in enumerate(objects_in(path)):
        place = f"{shown_path(path)}:{line}"
        found = [(name, *each) for name, module in _FORMATS.items() for each in module.records(value)]
        if not found and (messages := _chat_messages(value)):
            found = [(_CHAT, f"{place}:{number}", {"messages": messages})]
        yield from (((name, trace), (place, record)) for name, trace, record in found if name == found[0][0])
        if not found:
            skipped.add("record", "it is in no format that is known", place)
        is_known |= bool(found)
    if not is_known:
        raise UserError(
            f"no trace is in here. Export JSON from one of: {', '.join(_FORMATS)}, {_CHAT}.", path
        )


def _chat_messages(value: Object) -> list[object]:
    """Returns those under any key, and the reply if that is logged beside the request."""
    request = as_object(first(value, "request", "body")) or value
    lists = (each for each in (request.get("messages"), *request.values()) if isinstance(each, list))
    messages = next((each for each in lists if any("role" in item for item in as_objects(each[:1]))), [])
    choices = as_objects((as_object(value.get("response")) or value).get("choices"))
    return [*messages, *choices[:1]] if messages else []
