"""What a recording stores, and which of its replies a request gets."""

import json
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.gateway.access import Replay
from pytest_agentbench.redaction import secrets_in
from pytest_agentbench.store import evidence
from pytest_agentbench.store.deltas import DeltaWriter, applied

MODEL = {"api": "scripted"}


def replaying(bench, cell, model=MODEL, **limits):
    cell.end()
    return bench.cell(model, replay=Replay([cell.grant.evidence / evidence.RECORDING]), **limits)


@given(st.lists(st.lists(st.sampled_from(["a" * 40, "b" * 40, "é", "},", ". ", "\\n"])).map("".join)))
def test_any_texts_come_back_from_their_deltas(texts):
    writer, read = DeltaWriter(), []
    for text in texts:
        read.append(applied(writer.write(text), read, 10**6))
    assert read == texts


@pytest.mark.parametrize("shape", ["changing system", "two conversations", "one prompt", "sliding window"])
def test_stored_bytes_grow_in_step_with_the_turns(bench, shape):
    cell, history, sizes = bench.cell(MODEL), [], {}
    for turn in range(1, 121):
        history += [
            {"role": "user", "content": f"Line {turn}.\n" * 20},
            {"role": "assistant", "content": "ok"},
        ]
        messages = {
            "changing system": [{"role": "system", "content": f"It is turn {turn}."}, *history],
            "two conversations": history[turn % 2 * 2 :: 4],
            "one prompt": [{"role": "user", "content": "".join(each["content"] for each in history)}],
            "sliding window": history[turn // 2 :],
        }[shape]
        cell.say(messages=messages)
        cell.bench.gateway.status(cell.grant.attempt)  # It returns once the gateway has done its writing.
        files = (evidence.RECORDING, *[evidence.EXCHANGES] * (shape != "one prompt"))
        sizes[turn] = sum((cell.grant.evidence / name).stat().st_size for name in files)
    assert sizes[120] < 1.2 * 4 * sizes[30]
    assert replaying(bench, cell).ask(messages=messages).status_code == 200


def test_requests_that_differ_in_a_fixed_uuid_get_their_own_replies_in_any_order(bench):
    model = bench.upstream(lambda talk: talk.prompt.split()[0]).model()
    cell, orders = bench.cell(model), [str(uuid.UUID(int=number)) for number in (1, 2)]
    assert [cell.say(f"{order} in session {uuid.uuid4()}") for order in orders] == orders
    again = replaying(bench, cell, model)
    assert [again.say(f"{order} in session {uuid.uuid4()}") for order in orders[::-1]] == orders[::-1]


def test_call_ids_that_the_agent_makes_up_do_not_count_and_their_pairing_does(bench):
    def messages(first, second, answered):
        calls = [{"id": id, "function": {"name": "look", "arguments": "{}"}} for id in (first, second)]
        return [{"role": "assistant", "tool_calls": calls}, {"role": "tool", "tool_call_id": answered}]

    cell = bench.cell(MODEL)
    cell.ask(messages=messages("a1", "a2", "a1"))
    again = replaying(bench, cell)
    assert [again.ask(messages=messages("b1", "b2", id)).status_code for id in ("b1", "b2")] == [200, 402]


def test_secret_that_a_stream_has_in_pieces_is_not_stored_and_is_replayed(bench, wire):
    secret = "a-password-longer-than-any-piece"
    secrets = tuple(secrets_in({"DB_PASSWORD": secret}))
    api = {"messages": "anthropic", "gemini": "gemini"}.get(wire, "openai")
    model = bench.upstream(f"It is {secret}, I think.").model(api)
    cell = bench.cell(model, secrets=secrets)
    cell.ask(wire, stream=True)
    again = replaying(bench, cell, model, secrets=secrets)
    assert f"It is {secret}, I think." in again.ask(wire, stream=True).text
    assert "than-any" not in (cell.grant.evidence / evidence.RECORDING).read_text()


def test_shared_evidence_takes_no_room_and_follows_each_runs_ledger(tmp_path):
    first, second, third = (tmp_path / name for name in "abc")
    evidence.append_line(first / evidence.EXCHANGES, json.dumps({"request": 5}).encode())
    evidence.share(first, second, {5: 1})
    evidence.share(second, third, {1: 9})
    assert (third / evidence.EXCHANGES).samefile(first / evidence.EXCHANGES)
    evidence.append_line(second / evidence.EXCHANGES, json.dumps({"request": 5}).encode())
    read = [evidence.read_objects(folder / evidence.EXCHANGES) for folder in (first, second, third)]
    assert [[line["request"] for line in lines] for lines in read] == [[5], [1, 5], [9]]


def test_recording_of_format_2_still_replays(bench):
    first, second = ({"role": "user", "content": text} for text in ("One", "Two"))
    ours = {"api": "openai-chat", "endpoint": "REPLY", "stream": False, "model": "stand-in"}
    rest = {"model": "stand-in", "stream": False, "agentbench": ours | {"settings": {}, "max_output": None}}
    lines = [
        {"repeated": [], "earlier": 0, "sent": rest | {"messages": [first]}},
        {"repeated": list(rest), "earlier": 1, "sent": {"messages": [second]}},
    ]
    for number, line in enumerate(lines):
        text = json.dumps({"choices": [{"message": {"content": f"Reply {number}"}, "finish_reason": "stop"}]})
        reply = {"status": 200, "content_type": "application/json", "text": text}
        line |= {"format": 2, "purpose": "agent", "seed": 1, "history": "messages", "reply": reply}
        evidence.append_line(bench.folder / "old" / evidence.RECORDING, json.dumps(line).encode())
    cell = bench.cell(MODEL, replay=Replay([bench.folder / "old" / evidence.RECORDING]))
    assert [cell.say(messages=each) for each in ([first, second], [first])] == ["Reply 1", "Reply 0"]
