"""What happens in a jail before the agent: the task's set-up, and its services."""

from __future__ import annotations

import shlex
import time

from pytest_agentbench.agents.notes import Notes
from pytest_agentbench.errors import CellFault
from pytest_agentbench.jails.protocol import Jail
from pytest_agentbench.suite.tasks import Service, Task
from pytest_agentbench.text import clip


def set_up(task: Task, jail: Jail, notes: Notes) -> None:
    for command in task.setup:
        done = jail.run(command, timeout=task.setup_timeout)
        notes.say("setup", f"$ {_shell_text(command)}\n{done.output}".strip())
        if done.returncode:
            ending = "timed out (setup_timeout)" if done.timed_out else f"exited with {done.returncode}"
            raise CellFault("setup", f"{_shell_text(command)} {ending}\n{clip(done.output, 2000)}".strip())
    for number, service in enumerate(task.services):
        _start(service, f"$TMPDIR/.service-{number}", jail, task.setup_timeout)


def _start(service: Service, log: str, jail: Jail, seconds: float) -> None:
    command = _shell_text(service.run)
    jail.run(
        f'(sh -c {shlex.quote(command)} || touch "{log}.failed") >"{log}" 2>&1 </dev/null &', timeout=seconds
    )
    deadline, pause = time.monotonic() + seconds, 0.01
    while service.port and not jail.listening(service.port):
        failed = jail.run(f'test -e "{log}.failed"', timeout=seconds).returncode == 0
        if failed or time.monotonic() > deadline:
            why = "failed" if failed else f"did not open port {service.port} in {seconds:g} s (setup_timeout)"
            output = jail.run(f'tail -c 2000 "{log}"', timeout=seconds).stdout
            raise CellFault("setup", f"the service `{command}` {why}\n{output}".strip())
        time.sleep(pause)
        pause = min(0.25, pause * 1.5)


def _shell_text(command: str | tuple[str, ...]) -> str:
    return command if isinstance(command, str) else shlex.join(command)
