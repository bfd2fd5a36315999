"""Our options, read into typed values."""

from __future__ import annotations

import re
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import pytest

from pytest_agentbench.errors import UserError
from pytest_agentbench.plugin.modes import Mode, mode_of
from pytest_agentbench.plugin.options import key_of
from pytest_agentbench.run.messages import RunOptions
from pytest_agentbench.store.folder import RUNS
from pytest_agentbench.store.records import NANO
from pytest_agentbench.suite.suites import MAX_TRIALS

_NO_RUN = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test")
_MOST_JOBS = 256


@dataclass(frozen=True)
class Settings:
    run: RunOptions
    arms: tuple[str, ...]
    trials: int | None
    jail: str | None
    jobs: int
    mode: Mode
    dry: bool
    """Nothing will run, so no key is needed and no folder is made."""


def read_settings(config: pytest.Config) -> Settings:
    def given(name: str) -> Any:
        value = config.getoption(key_of(name))
        return config.getini(key_of(name)) or None if value in (None, False) else value

    def path(name: str) -> Path | None:
        start = config.invocation_params.dir if config.getoption(key_of(name)) else config.rootpath
        return given(name) and (start / Path(given(name)).expanduser()).resolve()

    mode = mode_of(config)
    gates = [*config.getini(key_of("gate")), *(config.getoption(key_of("gate")) or ())]
    debugging = bool(config.getoption("lf", False))
    auto, reuse = str(given("trials")).strip().lower() == "auto", str(given("reuse") or "false").lower()
    run = RunOptions(
        root=config.rootpath,
        folder=path("run-dir"),
        resume=bool(given("resume")),
        seed=_whole("seed", given("seed"), 0, 2**63 - 1),
        budget=_money(given("budget")),
        gates=tuple(dict.fromkeys(gates)),
        baseline=path("baseline"),
        stop_early=bool(given("stop-early")) and not auto,
        shard=_shard(given("shard")),
        debugging=debugging,
        auto=auto and not debugging,
        confirm=bool(given("confirm")) and not debugging,
        reuse=None
        if reuse == "false" or debugging
        else config.rootpath / RUNS
        if reuse == "true"
        else path("reuse"),
        replay=path("replay"),
        skip_other_gates=bool(given("skip-other-gates")),
    )
    run = mode.options(run)
    chosen = {
        "--stop-early": run.stop_early,
        "--trials=auto": run.auto,
        "--confirm": run.confirm,
        "--reuse": run.reuse,
    }
    for flag in (flag for flag, value in chosen.items() if value):
        if run.shard:
            raise UserError(f"{flag} needs all results, and a --shard sees only its own. Leave one out.")
        if run.replay and flag != "--stop-early":
            raise UserError(f"{flag} is about fresh trials, and a --replay has none. Leave one out.")
    if run.reuse and run.reuse.is_file():
        raise UserError("--reuse takes a run's folder, or a folder of runs.", run.reuse)
    jobs = _whole("jobs", given("jobs"), 1, _MOST_JOBS) or 1
    if jobs > 1 and (hasattr(config, "workerinput") or config.getoption("dist", "no") != "no"):
        raise UserError("--jobs and xdist's -n both start workers. Leave one out.")
    return Settings(
        run=run,
        arms=_arms(given("arms")),
        trials=None if auto else _whole("trials", given("trials"), 1, MAX_TRIALS),
        jail=given("jail"),
        jobs=jobs,
        mode=mode,
        dry=any(config.getoption(name, False) for name in _NO_RUN),
    )


def _whole(name: str, text: str | None, least: int, most: int) -> int | None:
    if text is None:
        return None
    if not re.fullmatch(r"[0-9]{1,20}", text.strip()) or not least <= int(text) <= most:
        raise UserError(f"--{name}={text}: give a whole number from {least} to {most:,}, such as --{name}=5.")
    return int(text)


def _money(text: str | None) -> int | None:
    if text is None:
        return None
    found = re.fullmatch(r"\s*\$?([0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)\s*", text)
    if not found:
        raise UserError(f"--budget={text}: give US dollars as a plain number, such as --budget=2.50.")
    return int(Decimal(found[1]) * NANO)


def _arms(text: str | None) -> tuple[str, ...]:
    names = () if text is None else tuple(name.strip() for name in text.split(","))
    if "" in names or len(set(names)) < len(names):
        raise UserError(f"--arms={text}: name each arm once, with commas between, such as --arms=A,B.")
    return names


def _shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UserError(f"--shard={text}: write I/N with I from 1 to N, such as --shard=1/3.")
    return int(found[1]), int(found[2])
