"""`Experiment`: one run that a program adds arms and cells to as it learns."""

from __future__ import annotations

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from pydantic_core import to_jsonable_python

from pytest_agentbench.analysis.findings import build_findings
from pytest_agentbench.errors import AgentbenchError, UserError, suggest
from pytest_agentbench.report.json import plain
from pytest_agentbench.report.terminal import summary_lines
from pytest_agentbench.store.records import NANO, CellKey
from pytest_agentbench.store.results import Results, read_results
from pytest_agentbench.text import clip, for_terminal

_OPTIONS = ("budget", "jobs", "run_dir", "resume", "seed", "jail", "gate", "baseline")
_USAGE_ERROR = 4


class Experiment:
    """A run of one suite, with one journal and one budget. At the end of its `with` block it writes the reports.

    `options` are those of the command line: `budget`, `jobs`, `run_dir`, `resume`, `seed`, `jail`, `gate` and
    `baseline`. `pytest_args` go to pytest as they are. Cells run in a pytest session in another process.
    """

    folder: Path
    """The run's folder."""
    tasks: Mapping[str, tuple[str, ...]]
    """Each task's tags, by its id."""
    exit_code: int | None = None
    """What `pytest` would have exited with, once the experiment is closed."""

    def __init__(
        self, suite: str | os.PathLike[str], *, pytest_args: Sequence[str] = (), **options: Any
    ) -> None:
        words = [os.fspath(suite), *_flags(options), *pytest_args, "-q", "--tb=no", "-rN"]
        self._asked: set[CellKey] = set()
        self._pipe, theirs = multiprocessing.Pipe()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115  (`close` closes it)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "pytest_agentbench.experiment.session", str(theirs.fileno()), *words],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.STDOUT,
            )
        try:
            self._receive()
            self.folder, self._suite, self.tasks = self._ask("describe")
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def add_arm(self, name: str, /, **keys: Any) -> None:
        """Defines an arm by the keys that `suite.yaml` would give it. Paths start from the suite's folder."""
        self._ask("add_arm", name, json.loads(json.dumps(to_jsonable_python(keys))))

    def run(
        self,
        arms: Iterable[str] | str,
        *,
        tasks: Iterable[str] | str | None = None,
        trials: int = 1,
        first_trial: int = 1,
    ) -> Results:
        """Brings these arms up to so many trials of these tasks, and returns those cells. The first arm is the control.

        `tasks` are ids or tags. By default they are all but those that the suite holds out. Cells that the budget
        could not pay for are `not_run`. Trials before `first_trial` are left out.
        """
        if not isinstance(trials, int) or trials < 1 or not (patterns := _names(arms)):
            raise UserError("name at least one arm, and give trials as a whole number from 1.")
        names, ids = self._ask("run", patterns, None if tasks is None else _names(tasks), trials, first_trial)
        whole, chosen = read_results(self.folder), set(ids)
        suite = whole.suites[self._suite]
        known = {arm.name: arm for arm in suite.arms}
        suite = replace(suite, arms=tuple(known[name] for name in names), gates=(), compare=())
        cells = [
            cell
            for cell in whole.cells
            if cell.key.arm in names and cell.key.task in chosen and first_trial <= cell.key.trial <= trials
        ]
        self._asked.update(cell.key for cell in cells)
        return replace(whole, suites={self._suite: suite}, cells=cells)

    @property
    def spent(self) -> float:
        """The US dollars spent or held for the cells that this program has asked for.

        After a resume it grows as it did the first time, so that a program which decides by it takes the same path.
        """
        cells = (cell for cell in read_results(self.folder).cells if cell.key in self._asked)
        return sum(each.spent for cell in cells for each in (*cell.requests, *cell.side_requests)) / NANO

    def summary(self, results: Results) -> str:
        """Returns the verdict on these results, as `pytest` prints it, and what the whole run has spent."""
        findings = replace(build_findings(results), spend=build_findings(read_results(self.folder)).spend)
        return for_terminal("\n".join(text for text, _ in summary_lines(findings)))

    def report(self, results: Results) -> dict[str, Any]:
        """Returns the figures and comparisons of these results, as `report.json` has them for a suite."""
        found: dict[str, Any] = json.loads(json.dumps(plain(build_findings(results).suites[self._suite])))
        return found

    def close(self) -> None:
        """Ends the run and writes its reports."""
        self._pipe.close()
        self.exit_code = self._process.wait()
        self._output.close()

    def _ask(self, name: str, *arguments: object) -> Any:
        if self._pipe.closed:
            raise UserError("this experiment has ended. To go on with its run, open it with resume=True.")
        self._pipe.send((name, arguments))
        return self._receive()

    def _receive(self) -> Any:
        try:
            reply = self._pipe.recv()
        except (EOFError, OSError):
            self._pipe.close()
            code = self._process.wait()
            self._output.seek(0)
            said = for_terminal(clip(self._output.read().decode(errors="replace").strip(), 4000))
            if code == _USAGE_ERROR:
                raise UserError(said.rpartition("ERROR: ")[2].partition("\n\n")[0]) from None
            raise AgentbenchError(f"pytest ended with the exit code {code}:\n{said}") from None
        except BaseException:  # The reply would be taken for that of the next request.
            self._process.send_signal(signal.SIGINT)
            self._pipe.close()
            raise
        if isinstance(reply, Exception):
            raise reply
        return reply


def _names(given: Iterable[str] | str) -> list[str]:
    return [given] if isinstance(given, str) else list(dict.fromkeys(given))


def _flags(options: Mapping[str, Any]) -> Iterable[str]:
    for name, value in options.items():
        if name not in _OPTIONS:
            raise UserError(f"an experiment has no option '{name}'. {suggest(name, _OPTIONS)}")
        flag = f"--agentbench-{name.replace('_', '-')}"
        for each in value if isinstance(value, list | tuple) else [value]:
            if each is not None and each is not False:
                yield (
                    flag
                    if each is True
                    else f"{flag}={each:.9f}"
                    if isinstance(each, float)
                    else f"{flag}={each}"
                )
