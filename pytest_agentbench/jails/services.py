"""Processes that run in a jail beside the agent."""

from __future__ import annotations

import secrets
import shlex
import time
from collections.abc import Mapping, Sequence

from pytest_agentbench.errors import CellFault
from pytest_agentbench.jails.protocol import Jail

_SECONDS = 60


def shell_text(command: str | Sequence[str]) -> str:
    return command if isinstance(command, str) else shlex.join(command)


class BackgroundProcess:
    """It lives until the jail stops."""

    def __init__(
        self, jail: Jail, command: str | Sequence[str], env: Mapping[str, str] | None = None
    ) -> None:
        self._jail, self._command = jail, shell_text(command)
        self._log = log = f"$TMPDIR/.service-{secrets.token_hex(4)}"
        script = f'(sh -c {shlex.quote(self._command)} || touch "{log}.failed") >"{log}" 2>&1 </dev/null &'
        jail.run(script, env=env, timeout=_SECONDS)

    def has_failed(self) -> bool:
        return self._jail.run(f'test -e "{self._log}.failed"', timeout=_SECONDS).returncode == 0

    def output(self) -> str:
        """The end of what it has printed."""
        return self._jail.run(f'tail -c 2000 "{self._log}"', timeout=_SECONDS).stdout

    def wait_for(self, port: int, seconds: float) -> None:
        deadline, pause = time.monotonic() + seconds, 0.01
        while not self._jail.listening(port):
            if (failed := self.has_failed()) or time.monotonic() > deadline:
                why = "failed" if failed else f"did not open port {port} in {seconds:g} s (setup_timeout)"
                raise CellFault("setup", f"the service `{self._command}` {why}\n{self.output()}".strip())
            time.sleep(pause)
            pause = min(0.25, pause * 1.5)
