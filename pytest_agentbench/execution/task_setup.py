"""What happens in a jail before the agent: the task's set-up, and its services."""

from __future__ import annotations

from collections.abc import Mapping

from pytest_agentbench.agents.notes import Notes
from pytest_agentbench.errors import CellFault
from pytest_agentbench.jails.protocol import Jail
from pytest_agentbench.jails.services import BackgroundProcess, shell_text
from pytest_agentbench.suite.tasks import Task
from pytest_agentbench.text import clip


def set_up(task: Task, jail: Jail, notes: Notes) -> None:
    run_setup(task, jail, notes)
    start_services(task, jail, None)


def run_setup(task: Task, jail: Jail, notes: Notes) -> None:
    for command in task.setup:
        done = jail.run(command, timeout=task.setup_timeout)
        notes.say("setup", f"$ {shell_text(command)}\n{done.output}".strip())
        if done.returncode:
            ending = "timed out (setup_timeout)" if done.timed_out else f"exited with {done.returncode}"
            raise CellFault("setup", f"{shell_text(command)} {ending}\n{clip(done.output, 2000)}".strip())


def start_services(task: Task, jail: Jail, agent_variables: Mapping[str, str] | None) -> None:
    """Those with `gateway` if the agent's variables are given, and else the others."""
    for service in task.services:
        if service.gateway == (agent_variables is not None):
            process = BackgroundProcess(jail, service.run, agent_variables)
            if service.port:
                process.wait_for(service.port, task.setup_timeout)
