"""Finds a trace's user turns: what the user said, which tools were called, and what the agent answered.

Each model call repeats its conversation, so calls are put into threads by the user's messages that they share. A
sub-agent's thread, a planner's or a title writer's also begins in the user's role, and is no turn of the user's.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pytest_agentbench.importers.traces.spans import TraceSpan
from pytest_agentbench.llm.conversation import Message, ToolCall

# These two are how smolagents and other ReAct loops mark the task and a tool's result.
_TASK_MARK = re.compile(r"^New task:\n")
_RESULT_IN_USERS_ROLE = re.compile(r"Observation:|<tool_response>|Call id: ")
_ERROR = re.compile(
    r"""\W*(\w+ )?\w*(error|exception)["']?"""
    r"""(?: ?[:=] ?(?! |null|None|false|"")| \w+ing| occurred| \d{3}\b|$)|Traceback""",
    re.I,
)
_SHORTEST_QUOTE = 12


@dataclass
class RecordedTurn:
    history: list[Message]
    """The user's messages before it, and the agent's answers."""
    prompt: str
    calls: list[ToolCall] = field(default_factory=list)
    by_code: list[ToolCall] = field(default_factory=list)
    """Calls that no model asked for. A check cannot see such calls."""
    answer: str = ""
    start: float = 0

    @property
    def succeeded(self) -> list[str]:
        """The tools that a model called with no sign of failure."""
        good = (call for call in self.calls if not (call.failed or _ERROR.match(call.result or "")))
        return list(dict.fromkeys(call.name for call in good if call.name))

    @property
    def said(self) -> list[Message]:
        """The history of the turn that follows it."""
        return [
            *self.history,
            Message("user", self.prompt),
            *[Message("model", self.answer)] * bool(self.answer),
        ]


def turns_of_chat(messages: Sequence[Message]) -> list[RecordedTurn]:
    """Returns the turns of one whole conversation. A user's messages in a row are one turn."""
    turns: list[RecordedTurn] = []
    greeting: list[Message] = []
    waiting: list[int] = []
    previous = None
    for message in messages:
        if message.role == "user" and not _RESULT_IN_USERS_ROLE.match(message.text):
            text = _TASK_MARK.sub("", message.text).strip()
            if previous == "user":
                turns[-1].prompt += f"\n\n{text}"
            else:
                turns.append(RecordedTurn(turns[-1].said if turns else greeting, text))
            previous, waiting = "user", []
            continue
        if not turns:
            greeting += [Message("model", message.text)] * (message.role == "model" and bool(message.text))
            continue
        turn, previous = turns[-1], message.role
        if message.role == "model":
            waiting = list(range(len(turn.calls), len(turn.calls) + len(message.tool_calls)))
            turn.calls += message.tool_calls
            turn.answer = "" if message.tool_calls else message.text.strip()
        elif waiting:  # Ids repeat in real logs, so only the last reply's calls can be meant.
            wanted = message.answers and message.answers.id
            waiting.remove(
                place := next((each for each in waiting if turn.calls[each].id == wanted), waiting[0])
            )
            turn.calls[place] = replace(turn.calls[place], result=message.text, failed=message.failed)
    return turns


@dataclass
class _Thread:
    """The model calls that go on from one message in the user's role."""

    turn: RecordedTurn
    end: float
    is_under_tool: bool
    calls: list[tuple[float, ToolCall]] = field(default_factory=list)
    requests: int = 0

    def add(self, span: TraceSpan, turn: RecordedTurn) -> None:
        made = [call for message in span.replied for call in message.tool_calls]
        earlier = _calls_before(span, turn)
        if not self.requests:  # Their own spans may be in other traces.
            self.calls = [(span.start, call) for call in earlier]
        elif len(earlier) == len(self.calls):  # The request has their results.
            self.calls = [(time, call) for (time, _), call in zip(self.calls, earlier, strict=True)]
        self.calls += [(span.start, call) for call in made]
        self.turn.answer, self.end, self.requests = turn.answer, span.start, self.requests + 1

    def has_made(self, earlier: Sequence[ToolCall]) -> bool:
        """A request that repeats this thread's calls goes on from it, even if code has reworded the user's message."""
        ours, theirs = (
            [(call.name, call.arguments) for call in calls]  # Some libraries log two ids for one call.
            for calls in ([call for _, call in self.calls], earlier)
        )
        return bool(ours) and ours == theirs

    def serves(self, other: _Thread) -> bool:
        """Returns whether this looks like work done for the other, and not like a turn of the user's."""
        ours, theirs = self.turn, other.turn
        if (
            len(ours.history) > len(theirs.history)
            and ours.history[len(theirs.history)].text == theirs.prompt
        ):
            return False
        quoted = [theirs.prompt] * (theirs.prompt != ours.prompt) + [theirs.answer] * (other.end < ours.start)
        is_enclosed = theirs.start < ours.start and self.end < other.end
        return is_enclosed or any(len(text) >= _SHORTEST_QUOTE and text in ours.prompt for text in quoted)


def _calls_before(span: TraceSpan, turn: RecordedTurn) -> list[ToolCall]:
    return turn.calls[: len(turn.calls) - sum(len(message.tool_calls) for message in span.replied)]


def turns_of_trace(spans: Sequence[TraceSpan]) -> list[RecordedTurn]:
    by_id = {span.id: span for span in sorted(spans, key=lambda span: span.start)}
    threads = _threads(by_id)
    whole = _outermost_turn(by_id)
    if not threads:
        return [_with_tool_spans(whole, list(by_id.values()))] if whole and whole.answer else []
    own = [each for each in threads if not each.is_under_tool] or threads
    if whole and (named := [each for each in own if whole.prompt in each.turn.prompt]):
        # The outermost span has the user's own words, where a request may have them inside a template.
        main = max(
            named, key=lambda each: (each.turn.answer == whole.answer, each.requests, len(each.turn.answer))
        )
        main.turn.prompt, main.turn.history = whole.prompt, whole.history or main.turn.history
        main.turn.answer, mains = whole.answer or main.turn.answer, [main]
    else:
        mains = [each for each in own if not any(each.serves(other) for other in own if other is not each)]
        mains = mains or own[:1]
    starts = [-1.0, *(each.turn.start for each in mains[1:]), float("inf")]
    calls = sorted((pair for each in threads for pair in each.calls), key=lambda pair: pair[0])
    for main, start, end in zip(mains, starts, starts[1:], strict=False):
        main.turn.calls = [call for time, call in calls if start <= time < end]
        _with_tool_spans(main.turn, [span for span in by_id.values() if start <= span.start < end])
    return [main.turn for main in mains]


def _ancestors(span: TraceSpan, by_id: Mapping[str, TraceSpan]) -> Iterator[TraceSpan]:
    for _ in by_id:  # A damaged trace may have a cycle.
        if span.parent not in by_id:
            return
        yield (span := by_id[span.parent])


def _threads(by_id: Mapping[str, TraceSpan]) -> list[_Thread]:
    models = [span for span in by_id.values() if span.kind == "model" and span.asked and span.replied]
    wrappers = {outer.id for span in models if (outer := _wrapper_of(span, by_id))}
    threads: list[_Thread] = []
    replies: set[str] = set()
    for span in (span for span in models if span.id not in wrappers):
        found = turns_of_chat([*span.asked, *span.replied])
        # A plan that another call wrote may be put into the conversation, and be followed by "Go on".
        while len(found) > 1 and any(text in found[-2].answer != text for text in replies):
            last = found.pop()
            found[-1].calls, found[-1].answer = found[-1].calls + last.calls, last.answer
        if found:
            turn, said = found[-1], (found[-1].history, found[-1].prompt)
            thread = next((each for each in threads if (each.turn.history, each.turn.prompt) == said), None)
            if thread is None:
                earlier = _calls_before(span, turn)
                thread = next((each for each in threads if each.has_made(earlier)), None)
            if thread is None:
                under_tool = any(each.kind == "tool" for each in _ancestors(span, by_id))
                threads.append(thread := _Thread(replace(turn, start=span.start), span.start, under_tool))
            thread.add(span, turn)
        elif threads:  # The provider kept the conversation, so the request has only a tool's result.
            threads[-1].add(span, turns_of_chat([Message("user"), *span.replied])[0])
        replies |= {each.text.strip() for each in span.replied if len(each.text.strip()) >= _SHORTEST_QUOTE}
    return threads


def _wrapper_of(span: TraceSpan, by_id: Mapping[str, TraceSpan]) -> TraceSpan | None:
    """Returns the span in which a framework logged the same call again."""
    outer = next((each for each in _ancestors(span, by_id) if each.kind == "tool" or each.asked), None)
    return outer if outer and outer.kind == "model" else None


def _outermost_turn(by_id: Mapping[str, TraceSpan]) -> RecordedTurn | None:
    with_input = [span for span in by_id.values() if span.kind == "other" and span.asked]
    outer = [
        span for span in with_input if not any(each.asked or each.call for each in _ancestors(span, by_id))
    ]
    if len(outer) != 1 or not (turns := turns_of_chat(outer[0].asked)) or not turns[-1].prompt:
        return None
    answers = [each.text.strip() for each in outer[0].replied if each.role == "model" and not each.tool_calls]
    return replace(turns[-1], answer=answers[-1] if answers else "", start=outer[0].start)


def _with_tool_spans(turn: RecordedTurn, spans: Sequence[TraceSpan]) -> RecordedTurn:
    """Gives each call the result of its span. A call that stands both in a reply and as a span counts once."""
    seen: Counter[str] = Counter()
    for ran in (span.call for span in spans if span.call and span.call.name):
        places = [place for place, call in enumerate(turn.calls) if call.name == ran.name]
        if seen[ran.name] < len(places):
            call = turn.calls[place := places[seen[ran.name]]]
            turn.calls[place] = replace(
                call, result=call.result or ran.result, failed=call.failed or ran.failed
            )
        else:
            (turn.calls if ran.id else turn.by_code).append(ran)
        seen[ran.name] += 1
    return turn
