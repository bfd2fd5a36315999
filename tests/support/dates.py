"""A fixed day for the price table, whose prices change with the date."""

from datetime import UTC, datetime

from pytest_agentbench.gateway import billing, prices


def set_price_date(monkeypatch, hour=12):
    moment = datetime(2026, 11, 4, hour, tzinfo=UTC)
    for module in (billing, prices):
        monkeypatch.setattr(module, "datetime", type("Clock", (), {"now": lambda _: moment}))
    return moment
