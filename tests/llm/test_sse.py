import re
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.llm.sse import EventSplitter

FRAGMENTS = [
    b"\n",
    b"\r",
    b"\r\n",
    b"data:",
    b"data: ",
    b": note",
    b"event: x",
    b"{}",
    b" ",
    b"\xff",
    "\u2028".encode(),
]
STREAMS = st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=3), max_size=40).map(b"".join)
CUTS = st.lists(st.integers(0, 120), max_size=30)


def split(stream, cuts=()):
    splitter = EventSplitter()
    edges = [0, *sorted(cuts), max([len(stream), *cuts])]
    events = [event for start, end in pairwise(edges) for event in splitter.feed(stream[start:end])]
    return events + splitter.flush()


def data_by_the_standard(stream):
    found, lines = [], []
    for line in [*re.split(rb"\r\n|\r|\n", stream), b""]:
        if not line:
            found.append(b"\n".join(lines))
            lines = []
        elif line.startswith(b"data:"):
            lines.append(line[5:].removeprefix(b" "))
    return [data for data in found if data]


@given(STREAMS, CUTS)
def test_events_are_the_standards_however_the_bytes_are_cut(stream, cuts):
    events = split(stream, cuts)
    assert events == split(stream) == split(stream, range(len(stream)))
    assert b"".join(event.raw for event in events) == stream
    assert [event.data for event in events if event.data] == data_by_the_standard(stream)


def test_event_is_given_as_soon_as_it_is_whole():
    for ending in (b"\n\n", b"\r\n\r\n"):
        assert [event.data for event in EventSplitter().feed(b"data: 1" + ending)] == [b"1"]


def test_byte_order_mark_and_comments_are_not_data():
    assert [event.data for event in split(b"\xef\xbb\xbfdata: 1\n\n: OPENROUTER PROCESSING\n\n")] == [
        b"1",
        b"",
    ]
