"""What a list of runs says of each. It comes from the run's own `report.json` while that is up to date."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_agentbench.analysis import figures
from pytest_agentbench.analysis.findings import Findings, build_findings
from pytest_agentbench.errors import UserError
from pytest_agentbench.importers.sources import recorded_baseline
from pytest_agentbench.report import sentences
from pytest_agentbench.report.json import read_findings
from pytest_agentbench.store.evidence import JOURNAL
from pytest_agentbench.store.folder import is_locked
from pytest_agentbench.store.journal import Journal, JournalError
from pytest_agentbench.store.records import NANO
from pytest_agentbench.store.results import Results, read_results
from pytest_agentbench.store.runs import StoredRun

_GATE_OUTCOMES = ("failed", "undecided", "passed")
BaselineOf = Callable[[Results], Results | None]


@dataclass(frozen=True)
class RunSummary:
    run: StoredRun
    verdict: str
    tone: str = ""
    going: bool = False
    suites: Sequence[str] = ()
    arms: Sequence[str] = ()
    cost_usd: float | None = None
    synthetic: bool = False
    findings: Findings | None = None
    """None while it is going, and if it is damaged."""

    @property
    def cost(self) -> str:
        return figures.dollars(self.cost_usd) + " so far" * self.going + " (synthetic)" * self.synthetic


def summarize(run: StoredRun, baseline_of: BaselineOf = recorded_baseline) -> RunSummary:
    try:
        if run.problem is None:
            return _going(run) if is_locked(run.folder) else _ended(run, findings_of(run.folder, baseline_of))
        problem = run.problem
    except (UserError, JournalError, OSError, ValueError) as error:
        problem = str(error)
    return RunSummary(run, f"unreadable: {problem}", "bad")


def findings_of(folder: Path, baseline_of: BaselineOf) -> Findings:
    stored = read_findings(folder / "report.json")
    with Journal.open(folder / JOURNAL, verify=False) as journal:
        if stored and stored.revision == journal.revision():
            return stored
    results = read_results(folder)
    return build_findings(results, baseline_of(results))


def _going(run: StoredRun) -> RunSummary:
    with Journal.open(run.folder / JOURNAL, verify=False) as journal, journal.snapshot():
        suites, spent = journal.suites(), journal.spent() - journal.reserved()
    arms = dict.fromkeys(arm.name for suite in suites.values() for arm in suite.arms)
    synthetic = any(model.synthetic for suite in suites.values() for model in suite.models.values())
    return RunSummary(run, "going", "", True, list(suites), list(arms), spent / NANO, synthetic)


def _ended(run: StoredRun, findings: Findings) -> RunSummary:
    suites = [suite for suite in findings.suites.values() if suite.arms]
    outcomes = {gate.outcome for suite in suites for gate in suite.gates}
    gates = next((outcome for outcome in _GATE_OUTCOMES if outcome in outcomes), None)
    told = [conclusion for suite in suites for conclusion in sentences.conclusions(suite)[:1]]
    lead = min(told, key=lambda conclusion: conclusion.tone == sentences.TONES["undecided"], default=None)
    arms = [arm for suite in suites for arm in suite.arms.values()]
    passes = f"{sum(arm.passed for arm in arms):,} of {sum(arm.planned for arm in arms):,} cells passed"
    words = (
        "incomplete" * (not findings.complete),
        gates and f"gates {gates}",
        lead.claim if lead else passes,
    )
    money = findings.spend
    return RunSummary(
        run,
        "; ".join(filter(None, words)),
        sentences.TONES[gates] if gates else lead.tone if lead else "",
        suites=list(findings.suites),
        arms=list(dict.fromkeys(name for suite in suites for name in suite.arms)),
        cost_usd=None if money.unknown and not money.settled_usd else money.settled_usd,
        synthetic=findings.synthetic,
        findings=findings,
    )
