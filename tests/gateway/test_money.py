import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_agentbench.store.records import Tokens

SLOW = {"say": "word " * 20, "pace": 0.01}
ENDLESS = {"say": "word " * 20, "fault": "stall"}


def test_parallel_agents_use_most_of_the_budget_and_never_pass_it(bench):
    budget = 25_000_000
    bench.start(budget)
    upstream = bench.upstream({"say": "x" * 300, "delay": 0.005})
    cells = [bench.cell(upstream.model(max_output=200)) for _ in range(8)]

    def spend(number):
        while (status := cells[number % 8].ask(stream=number % 2 == 0).status_code) == 200:
            assert upstream.tally.cost <= budget
        return status

    with ThreadPoolExecutor(32) as pool:
        assert set(pool.map(spend, range(32))) == {402}
    assert {cell.end().fault.reason for cell in cells} == {"budget"}
    assert 0.8 * budget < bench.settled == upstream.tally.cost <= budget
    assert upstream.most_at_once > 1
    assert bench.gateway.out_of_money()


def test_request_that_fits_once_others_settle_waits_for_them(bench):
    bench.start(budget=20_000_000)  # Not even one reservation for a long reply.
    upstream, cell = bench.paid({"delay": 0.02})
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: cell.ask().status_code, range(4))) == [200] * 4
    assert (upstream.most_at_once, bench.gateway.out_of_money()) == (1, False)


def test_reservation_is_in_the_journal_before_the_provider_hears_of_it(bench):
    _, cell = bench.paid(lambda _: " ".join(row.state for row in bench.journal.requests()))
    assert cell.say() == "open"


def test_models_cap_stops_that_model_only(bench):
    upstream = bench.upstream()
    cell = bench.cell(upstream.model(budget=0.001), others={"helper": upstream.model(id="other")})
    assert (cell.ask(model="other").status_code, cell.ask().status_code) == (200, 402)
    assert bench.cell(upstream.model(id="other")).ask().status_code == 200
    assert cell.end().fault.reason == "budget"
    assert [bench.gateway.out_of_money(names) for names in ([], ["other"], ["paid-1"])] == [
        False,
        False,
        True,
    ]


def test_cells_cap_fails_it_only_by_what_it_has_really_spent(bench):
    upstream = bench.upstream(lambda talk: {"think": int(talk.prompt)})
    capped = bench.cell(upstream.model(), budget=4_000_000)
    assert [capped.ask(prompt="400").status_code for _ in range(2)] == [200, 200]
    assert capped.end().fault is None
    capped = bench.cell(upstream.model(), budget=4_000_000)
    assert [capped.ask(prompt="5000").status_code for _ in range(2)] == [200, 402]
    assert 4_000_000 <= capped.rows[0].cost < 4_100_000
    assert (capped.end().fault.reason, bench.gateway.out_of_money()) == ("cell_budget", False)


def test_held_attempt_is_not_charged_to_the_cells_cap(bench):
    capped = bench.cell(bench.upstream({"fault": 504, "times": 1}).model(), budget=70_000_000)
    assert capped.ask().status_code == 200
    assert ([row.state for row in capped.rows], capped.end().fault) == (["held", "settled"], None)


def test_no_limit_of_ours_is_sent_without_a_budget(bench, wire):
    _, cell = bench.paid(lambda talk: {"think": 50_000, "say": f"limit {talk.max_output}"}, wire)
    assert f"limit {128_000 if wire == 'messages' else None}" in cell.ask(wire).text


def test_reply_cut_at_our_limit_is_asked_for_again_and_the_limit_is_kept(bench, wire, stream):
    bench.start(10**10)
    upstream, cell = bench.paid({"think": 50_000, "say": "Thought."}, wire)
    assert ["Thought." in cell.ask(wire, stream=stream).text for _ in range(2)] == [True, True]
    assert [row.trace.lost for row in cell.rows] == [True, False, False]
    assert (bench.gateway.status(cell.grant.attempt).cut_replies, cell.end().fault) == (0, None)
    assert bench.settled == upstream.tally.cost


def test_stream_cut_at_our_limit_gives_its_attempt_up_at_no_cost_to_the_arm(bench):
    bench.start(10**9)
    upstream, cell = bench.paid(lambda talk: "word" * int(talk.prompt))
    assert [cell.ask(prompt=words, stream=True).status_code for words in ("9", "5000", "9")] == [
        200,
        200,
        402,
    ]
    assert (cell.end().runs_again, [row.trace.lost for row in cell.rows]) == (True, [True, True])
    again = bench.cell(upstream.model())
    again.ask(prompt="5000", stream=True)
    assert (again.end().fault, again.rows[0].trace.tokens.output) == (None, 5000)


def test_high_limit_of_the_agents_own_holds_little_and_still_cuts(bench):
    bench.start(5 * 10**9)
    _, cell = bench.paid({"fault": 504, "times": 1, "think": 70_000}, "messages")
    cell.ask("messages", max_tokens=64_000)
    assert (cell.rows[0].state, cell.rows[0].reserved < 0.11 * 10**9) == ("held", True)
    assert (cell.rows[-1].trace.tokens.output, bench.gateway.status(cell.grant.attempt).cut_replies) == (
        64_000,
        1,
    )


def test_reply_cut_to_fit_the_budget_is_not_the_agents_and_one_cut_by_the_suite_is_counted(bench, wire):
    bench.start(20_000_000)
    upstream, own = bench.paid({"think": 9000}, wire, max_output=100)
    own.ask(wire)
    assert (bench.gateway.status(own.grant.attempt).cut_replies, own.end().fault) == (1, None)
    ours = bench.cell(upstream.model(own.grant.routes["model"].model.api))
    ours.ask(wire)
    assert ours.end().fault.reason == "budget"
    assert upstream.tally.cost <= 20_000_000


def test_limit_of_ours_that_the_model_refuses_is_lowered_to_its_maximum_once(bench, wire):
    bench.start(10**10)
    upstream = bench.upstream(lambda talk: f"limit {talk.max_output}", max_output=8192)
    cell = bench.cell(upstream.model({"messages": "anthropic", "gemini": "gemini"}.get(wire, "openai")))
    assert "limit 8192" in cell.ask(wire).text
    sent = len(cell.rows)
    assert ("limit 8192" in cell.ask(wire).text, len(cell.rows) - sent, cell.end().fault) == (True, 1, None)


DEAR = {"input": 3, "output": 15}


def test_most_of_a_small_budget_is_used_by_a_model_that_may_write_much_and_writes_little(bench):
    bench.start(10**9)
    upstream = bench.upstream({"usage": {"output": 500}}, rates=DEAR)

    def spend(_):
        while (cell := bench.cell(upstream.model(max_output=64_000))).ask().status_code == 200:
            assert cell.end().fault is None

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(spend, range(4)))
    assert 0.96 * 10**9 < upstream.tally.cost == bench.settled <= 10**9
    assert bench.gateway.out_of_money()


def test_large_prompt_is_counted_by_the_provider_where_its_bytes_would_not_fit(bench, wire):
    bench.start(10**9)
    upstream = bench.upstream(rates=DEAR)
    cell = bench.cell(upstream.model({"messages": "anthropic", "gemini": "gemini"}.get(wire, "openai")))
    assert cell.ask(wire, "word" * 100_000).status_code == 200
    assert (len(cell.rows), round(upstream.tally.cost / 10**9, 2)) == (1, 0.3)


def test_request_that_is_too_dear_does_not_stop_the_cheap_ones(bench):
    bench.start(10**8)
    upstream = bench.upstream(rates=DEAR)
    dear, cheap = bench.cell(upstream.model()), bench.cell(upstream.model())
    assert (dear.ask(prompt="word" * 100_000).status_code, cheap.ask().status_code) == (402, 200)
    assert (dear.end().fault.reason, bench.gateway.out_of_money()) == ("budget", False)


def test_request_past_the_turn_limit_is_not_sent(bench):
    upstream = bench.upstream()
    cell = bench.cell(upstream.model(), max_requests=2)
    assert [cell.ask().status_code for _ in range(3)] == [200, 200, 402]
    assert (cell.end().fault.reason, upstream.tally.requests) == ("turn_limit", 2)


def test_hanging_up_in_mid_stream_is_still_billed(bench, wire):
    upstream, cell = bench.paid(SLOW, wire)
    response = bench.http.send(cell.request(wire, stream=True), stream=True)
    next(response.iter_raw())
    response.close()
    assert cell.end().fault is None
    assert [(row.state, row.cost) for row in cell.rows] == [("settled", upstream.tally.cost)]


def test_reply_that_outlasts_its_cell_is_held(bench):
    _, cell = bench.paid(ENDLESS)
    response = bench.http.send(cell.request(stream=True), stream=True)
    response.close()
    assert cell.end(grace=0).fault is None
    assert [(row.state, row.cost, row.trace.finished) for row in cell.rows] == [("held", None, False)]


def test_chunks_are_passed_on_before_the_reply_ends(bench, wire):
    _, cell = bench.paid(ENDLESS, wire)
    response = bench.http.send(cell.request(wire, stream=True), stream=True)
    assert b"word" in next(response.iter_raw())
    assert cell.rows[0].state == "open"
    response.close()


@pytest.mark.parametrize("asked", [False, True])
def test_chat_stream_is_metered_and_shows_usage_only_to_a_client_that_asked(bench, asked):
    upstream, cell = bench.paid()
    response = cell.ask(stream=True, **({"stream_options": {"include_usage": True}} if asked else {}))
    assert ("prompt_tokens" in response.text) == asked
    assert cell.rows[0].cost == upstream.tally.cost > 0


def test_reply_without_usage_is_held_and_not_zero(bench, wire, stream):
    _, cell = bench.paid({"fault": "no_usage"}, wire)
    assert cell.ask(wire, stream=stream).status_code == 200
    (row,) = cell.rows
    assert (row.state, row.cost, row.trace.tokens, cell.end().fault) == ("held", None, Tokens(), None)
    assert row.reserved > 0


def test_charge_above_its_reservation_is_recorded_and_stops_the_run(bench):
    upstream, cell = bench.paid({"usage": {"input": 50_000_000}})
    assert (cell.ask().status_code, cell.ask().status_code) == (200, 402)
    assert [row.cost for row in cell.rows] == [upstream.tally.cost]
    assert ["reserved for it" in sentence for sentence in bench.stops] == [True]


def test_unknown_price_cannot_run_under_a_budget(bench):
    bench.start(budget=10**9)
    upstream, cell = bench.paid(price=None)
    assert (cell.ask().status_code, upstream.requests) == (402, [])
    assert "no known price" in bench.stops[0]


def test_unknown_price_leaves_tokens_and_no_cost(bench):
    upstream, cell = bench.paid(price=None)
    cell.ask()
    assert [(row.state, row.cost, row.trace.tokens.output) for row in cell.rows] == [
        ("settled", None, upstream.tally.output)
    ]


def test_concurrency_limit_holds_over_all_cells(bench):
    upstream = bench.upstream({"delay": 0.02})
    cells = [bench.cell(upstream.model(concurrency=2)) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert {response.status_code for response in pool.map(lambda cell: cell.ask(), cells)} == {200}
    assert upstream.most_at_once <= 2


def test_sixty_four_streams_run_at_once(bench):
    upstream, cell = bench.paid(ENDLESS)
    all_begun = threading.Barrier(64, timeout=30)

    def follow(_):
        response = bench.http.send(cell.request(stream=True), stream=True)
        all_begun.wait()
        return response

    with ThreadPoolExecutor(64) as pool:
        responses = list(pool.map(follow, range(64)))
    assert upstream.most_at_once == 64
    assert all(any(b"word" in chunk for chunk in response.iter_raw()) for response in responses)
    cell.end(grace=0)
    assert len(cell.rows) == 64
    for response in responses:
        response.close()


def test_nothing_is_sent_once_the_journal_cannot_be_written(bench):
    upstream, cell = bench.paid()
    bench.journal.rows("PRAGMA query_only = ON")
    assert cell.ask().status_code == 402
    assert (upstream.requests, cell.end().fault.reason) == ([], "provider")
    assert "readonly" in bench.stops[0]
