import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_agentbench.store.journal import Journal
from pytest_agentbench.store.ledger import BudgetLedger, Payer, Reservation, Room
from pytest_agentbench.store.records import RunInfo, Trace

PAYER = Payer(1, "small")
TRACE = Trace()


@pytest.fixture
def journal(tmp_path):
    with Journal.create(tmp_path / "journal.sqlite", RunInfo()) as journal:
        yield journal


def test_shortfall_passes_while_an_open_request_could_still_free_enough(journal):
    ledger = BudgetLedger(journal, 100)
    first = ledger.reserve(PAYER, 70, TRACE)
    assert (ledger.reserve(PAYER, 40, TRACE), ledger.room(PAYER)) == (None, Room("run", 100, 100, 30))
    ledger.settle(first, 61, TRACE)
    assert (ledger.reserve(PAYER, 40, TRACE), ledger.room(PAYER)) == (None, Room("run", 100, 39, 39))
    assert isinstance(ledger.reserve(PAYER, 39, TRACE), Reservation)


def test_free_request_fits_an_overdrawn_budget(journal):
    ledger = BudgetLedger(journal, 10)
    ledger.settle(ledger.reserve(PAYER, 10, TRACE), 25, TRACE)
    assert journal.spent() == 25
    assert isinstance(ledger.reserve(PAYER, 0, TRACE), Reservation)


def test_request_closes_only_once(journal):
    ledger = BudgetLedger(journal, None)
    reservation = ledger.reserve(PAYER, 10, TRACE)
    ledger.hold(reservation, TRACE)
    with pytest.raises(ValueError, match="not open"):
        ledger.settle(reservation, 0, TRACE)
    assert journal.spent() == 10


def test_threads_cannot_overshoot_together(journal):
    ledger = BudgetLedger(journal, 1000)
    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(lambda _: ledger.reserve(PAYER, 7, TRACE), range(400)))
    assert sum(isinstance(outcome, Reservation) for outcome in outcomes) == 1000 // 7


def test_killed_process_leaves_its_reservation_held_against_the_resumed_budget(tmp_path):
    program = """
import os, pathlib, signal, sys
from pytest_agentbench.store.journal import Journal
from pytest_agentbench.store.ledger import BudgetLedger, Payer
from pytest_agentbench.store.records import RunInfo, Trace
ledger = BudgetLedger(Journal.create(pathlib.Path(sys.argv[1]), RunInfo()), 100)
ledger.settle(ledger.reserve(Payer(1, "small"), 50, Trace()), 20, Trace())
ledger.reserve(Payer(1, "small"), 50, Trace())
os.kill(os.getpid(), signal.SIGKILL)
"""
    path = tmp_path / "journal.sqlite"
    assert subprocess.run([sys.executable, "-c", program, path]).returncode == -9
    with Journal.open(path, write=True) as journal:
        ledger = BudgetLedger(journal, 100)
        assert [(row.state, row.cost) for row in journal.requests()] == [("settled", 20), ("held", None)]
        assert ledger.room(Payer(2, "small")) == Room("run", 100, 30, 30)


BUDGET, MODEL_CAPS = 300, {"small": None, "large": 120}
MOVES = st.tuples(
    st.sampled_from(["reserve", "reserve", "reserve", "settle", "settle", "hold", "crash"]),
    st.integers(1, 90),
    st.integers(1, 3),
    st.sampled_from(list(MODEL_CAPS)),
)


@settings(max_examples=50)
@given(moves=st.lists(MOVES, min_size=10, max_size=60))
def test_any_order_of_reserve_settle_and_crash_keeps_every_cap(tmp_path_factory, moves):
    with Journal.create(tmp_path_factory.mktemp("run") / "journal.sqlite", RunInfo()) as journal:
        ledger, in_flight, charged = BudgetLedger(journal, BUDGET), [], {}

        def fits(payer, amount, reservations):
            def total(keep):
                return amount + sum(charged[each] for each in reservations if keep(each.payer))

            return total(lambda other: True) <= BUDGET and total(
                lambda other: other.model == payer.model
            ) <= (payer.model_cap or BUDGET)

        for move, number, attempt, model in moves:
            if move == "reserve":
                payer = Payer(attempt, model, "model", MODEL_CAPS[model])
                outcome = ledger.reserve(payer, number, TRACE)
                assert isinstance(outcome, Reservation) == fits(payer, number, charged)
                if isinstance(outcome, Reservation):
                    in_flight.append(outcome)
                    charged[outcome] = number
                else:
                    assert (number <= ledger.room(payer).at_best) == fits(
                        payer, number, charged.keys() - set(in_flight)
                    )
            elif move == "crash":
                ledger, in_flight = BudgetLedger(journal, BUDGET), []
            elif in_flight:
                reservation = in_flight.pop(number % len(in_flight))
                if move == "hold":
                    ledger.hold(reservation, TRACE)
                else:
                    charged[reservation] = number % (reservation.amount + 1)
                    ledger.settle(reservation, charged[reservation], TRACE)
            assert journal.spent() == sum(charged.values()) <= BUDGET

        stored = {row.id: row.cost if row.state == "settled" else row.reserved for row in journal.requests()}
        assert stored == {reservation.id: amount for reservation, amount in charged.items()}


def test_durable_reservation_is_flushed_to_the_disk_and_another_is_not(journal):
    ledger, statements = BudgetLedger(journal, 100), []
    journal._connection.set_trace_callback(statements.append)
    ledger.reserve(PAYER, 1, TRACE, durable=True)
    assert (journal.rows("PRAGMA synchronous"), "COMMIT" in statements) == ([(2,)], True)
    assert not any("NORMAL" in statement for statement in statements)
    ledger.reserve(PAYER, 1, TRACE)
    assert any("NORMAL" in statement for statement in statements)


@pytest.mark.parametrize(
    ("kind", "mode"), [("nfs4", "truncate"), ("fuse.sshfs", "truncate"), ("ext4", "wal")]
)
def test_journal_on_a_network_file_system_keeps_no_write_ahead_log(tmp_path, monkeypatch, kind, mode):
    mounts = [
        SimpleNamespace(mountpoint="/", fstype="nfs"),
        SimpleNamespace(mountpoint=str(tmp_path), fstype=kind),
    ]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
    with Journal.create(tmp_path / "journal.sqlite", RunInfo()) as journal:
        BudgetLedger(journal, 100).reserve(PAYER, 7, TRACE)
        assert (journal.rows("PRAGMA journal_mode"), journal.spent()) == ([(mode,)], 7)
