"""The transcript that the gateway records, from real requests."""

import gzip
import json
import re
from dataclasses import replace

import pytest
from aiohttp import web

from pytest_agentbench import Message, ToolCall, Transcript
from pytest_agentbench.llm.apis import APIS, find_target
from pytest_agentbench.llm.apis.response import Completion
from pytest_agentbench.llm.conversation import Conversation
from pytest_agentbench.llm.tokens import Tokens
from tests.support.needs import need_data, thorough
from tests.support.upstream import Upstream

REGION = {"bedrock": {"region": "us-east-1"}}


class Recording(Upstream):
    """Gives `reply`, whatever it is asked."""

    reply = None

    async def handle(self, request):
        target, asked = find_target(request.path), await request.json()
        completion = Completion("1", "paid-1", self.reply, Tokens(1, 1, 0, 0, 0, 0))
        if asked.get("stream") or target.endpoint.stream:
            events = b"".join(target.api.writer.events(completion, asked))
            return web.Response(body=events, content_type=target.api.framing.content_type)
        return web.json_response(target.api.writer.whole(completion))


class Player:
    def __init__(self, bench, api=APIS[0], stream=False):
        self.bench, self.api, self.stream = bench, api, stream
        self.provider = bench.stack.enter_context(Recording())
        self.begin()

    def begin(self):
        self.cell = self.bench.cell(
            self.provider.model(self.api.vendor.name, **REGION.get(self.api.vendor.name, {}))
        )

    def send(self, body, reply):
        self.provider.reply = reply
        path = self.api.request.path("paid-1")
        if not self.stream:
            path = re.sub("-with-response-stream|-stream", "", path.replace("streamGenerate", "generate"))
            body = body | {"stream": False}
        headers = {"authorization": f"Bearer {self.cell.key}"}
        assert self.bench.http.post(path, json=body, headers=headers).status_code == 200

    def ask(self, messages, reply, system=""):
        self.send(self.api.request.write(Conversation(system, messages, model="paid-1")), reply)
        return reply

    def transcript(self):
        transcript = Transcript.of(self.bench.gateway.take_transcript(self.cell.grant.attempt))
        self.cell.end()
        return transcript


def model(text="", *calls):
    return Message("model", text, calls)


def said(transcript):
    return [(message.role, message.text) for message in transcript.messages]


def done(transcript):
    return [(call.name, call.arguments, call.result) for call in transcript.tool_calls]


@thorough
def test_recorded_conversations_give_back_every_call_and_every_result_that_was_sent(bench):
    runs = json.loads(gzip.decompress(need_data("tau-bench-airline/gpt-4o-airline.json.gz").read_bytes()))
    player, calls = Player(bench), []
    for run in runs:
        history, expected = run["traj"], []
        last = max(place for place, message in enumerate(history) if message["role"] == "assistant")
        for place, message in enumerate(history):
            if message["role"] == "assistant":
                made = [
                    ToolCall.parse(each["id"], each["function"]["name"], each["function"]["arguments"])
                    for each in message.get("tool_calls") or ()
                ]
                player.send(
                    {"model": "paid-1", "messages": history[:place]}, model(message["content"] or "", *made)
                )
                for after, call in enumerate(made, place + 1):
                    result = history[after]["content"] if after < last else None
                    expected.append((call.name, json.loads(call.written), result))
        transcript = player.transcript()
        assert done(transcript) == expected
        assert [text for _, text in said(transcript)] == [
            each["content"] or "" for each in history[: last + 1]
        ]
        calls += transcript.tool_calls
        player.begin()
    assert (len(runs), len(calls), sum(call.result is not None for call in calls)) == (200, 1164, 1113)


@pytest.mark.parametrize(
    "api", [api for api in APIS if "embeddings" not in api.name], ids=lambda api: api.name
)
def test_one_conversation_gives_one_transcript_through_every_api(bench, api, stream):
    player, history = Player(bench, api, stream), [Message("user", "Refund orders 7 and 8.")]
    seven, eight = ToolCall("same", "find", {"order": 7}), ToolCall("same", "find", {"order": 8})
    refund = ToolCall("same", "refund", {"order": 7, "note": 'café "x"\n'})
    for reply, following in [
        (model("Looking.", seven, eight), [Message.result(seven, "paid"), Message.result(eight, "unpaid")]),
        (model("Only 7?"), [Message("user", "Yes.")]),
        (model("", refund), [Message.result(refund, "refunded")]),
        (model("", refund), []),
    ]:
        history += [player.ask(history, reply, "Be kind."), *following]
    transcript = player.transcript()
    assert said(transcript) == [("system", "Be kind."), *((each.role, each.text) for each in history)]
    assert done(transcript) == [
        ("find", {"order": 7}, "paid"),
        ("find", {"order": 8}, "unpaid"),
        ("refund", refund.arguments, "refunded"),
        ("refund", refund.arguments, None),
    ]
    assert (transcript.system, len(transcript.calls("ref*")), transcript.observed) == ("Be kind.", 2, True)


ASK, LOOK, PAY = Message("user", "Go."), ToolCall("a", "look", {}), ToolCall("b", "pay", {"sum": 1})


def test_shortened_or_edited_history_repeats_nothing(bench):
    player = Player(bench)
    first = player.ask([ASK], model("<think>Hm.</think>", LOOK))
    second = player.ask([ASK, replace(first, text=""), Message.result(LOOK, "long")], model("", PAY))
    player.ask(
        [
            Message("user", "A summary."),
            Message.result(LOOK, "[left out]"),
            second,
            Message.result(PAY, "paid"),
        ],
        model("Done."),
    )
    transcript = player.transcript()
    assert done(transcript) == [("look", {}, "long"), ("pay", {"sum": 1}, "paid")]
    assert len(transcript.messages) == 6


def test_examples_in_a_prompt_are_no_calls_and_a_dropped_reply_has_no_result(bench):
    player = Player(bench)
    example = [Message("user", "Pay."), model("", PAY), Message.result(PAY, "paid"), ASK]
    player.ask(example, model("", replace(LOOK, id="dropped")))
    kept = player.ask(example, model("", LOOK))
    player.ask([*example, kept, Message.result(LOOK, "seen")], model("Done."))
    transcript = player.transcript()
    assert done(transcript) == [("look", {}, None), ("look", {}, "seen")]
    assert [text for role, text in said(transcript) if role == "tool"] == ["paid", "seen"]


def test_two_conversations_at_once_keep_their_own_results(bench):
    player, other = Player(bench), Message("user", "Go too.")
    calls = [ToolCall("a", "look", {"at": place}) for place in ("here", "there")]
    replies = [player.ask([ask], model("", call)) for ask, call in zip((ASK, other), calls, strict=True)]
    for ask, reply, call in zip((ASK, other), replies, calls, strict=True):
        player.ask([ask, reply, Message.result(call, call.arguments["at"])], model("Done."))
    assert [call.result for call in player.transcript().tool_calls] == ["here", "there"]


def test_history_that_the_provider_keeps_still_pairs_results(bench):
    player = Player(bench, APIS[1])
    player.ask([ASK], model("", LOOK))
    result = {"type": "function_call_output", "call_id": "a", "output": "seen"}
    for sent in ([result], "Yes.", "Yes."):
        player.send({"previous_response_id": "resp_1", "input": sent}, model("Sure?"))
    transcript = player.transcript()
    assert done(transcript) == [("look", {}, "seen")]
    assert said(transcript).count(("user", "Yes.")) == 2


def test_failed_attempts_and_a_broken_reply_leave_no_call(bench):
    _, cell = bench.paid({"fault": 503, "times": 1, "call": "look"})
    cell.ask()
    assert done(Transcript.of(bench.gateway.take_transcript(cell.grant.attempt))) == [("look", {}, None)]
    _, cell = bench.paid({"fault": "broken", "call": "look"})
    cell.ask()
    assert said(Transcript.of(bench.gateway.take_transcript(cell.grant.attempt))) == [("user", "Hello")]


@pytest.mark.parametrize(("size", "is_recorded"), [(2**20, True), (3 * 2**20, False)])
def test_a_long_stream_is_recorded_whole_or_not_at_all(bench, monkeypatch, size, is_recorded):
    monkeypatch.setattr("pytest_agentbench.gateway.transfer.LARGEST_BODY", 2 * 2**20)
    _, cell = bench.paid(lambda talk: "x" * size, max_output=10**6)
    sent = cell.ask(stream=True, stream_options={"include_usage": True}).text
    cell.end()
    lines = [json.loads(file.read_bytes()) for file in cell.grant.evidence.glob("recording.jsonl")]
    assert (len(sent) > size, [line["reply"]["text"] for line in lines]) == (True, [sent] * is_recorded)
