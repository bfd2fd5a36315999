"""Our own agents, checks, jails and formats, offered through the hooks that other packages use."""

from __future__ import annotations

from collections.abc import Mapping

import pytest

from pytest_agentbench.agents.chat import ChatAgent
from pytest_agentbench.agents.command import CommandAgent
from pytest_agentbench.agents.function import FunctionAgent
from pytest_agentbench.agents.http import HttpAgent
from pytest_agentbench.agents.programs import PROGRAMS
from pytest_agentbench.agents.protocol import Agent
from pytest_agentbench.agents.python import PythonAgent
from pytest_agentbench.agents.reference import Deleter, Idle, Oracle
from pytest_agentbench.agents.replay import ReplayAgent
from pytest_agentbench.agents.tools import ToolsAgent
from pytest_agentbench.authoring.mining import dataset_format
from pytest_agentbench.checks.answer import AnswerCheck
from pytest_agentbench.checks.calls import CallsCheck, NeverCallsCheck
from pytest_agentbench.checks.harbor import HarborCheck
from pytest_agentbench.checks.judge import JudgeCheck
from pytest_agentbench.checks.protocol import Check
from pytest_agentbench.checks.python import PythonCheck
from pytest_agentbench.checks.run import RunCheck
from pytest_agentbench.checks.score import ScoreCheck
from pytest_agentbench.checks.steps import StepsCheck
from pytest_agentbench.checks.swebench import SweBenchCheck
from pytest_agentbench.checks.tests import PytestCheck, TestsCheck
from pytest_agentbench.jails.bubblewrap import Bubblewrap
from pytest_agentbench.jails.docker import Docker
from pytest_agentbench.jails.protocol import Jail
from pytest_agentbench.jails.unjailed import Unjailed
from pytest_agentbench.suite.datasets import Format
from pytest_agentbench.suite.formats import benchmark_yaml, exercism, harbor, humaneval, mbpp, swebench


@pytest.hookimpl(trylast=True)
def pytest_agentbench_agents() -> Mapping[str, type[Agent]]:
    return {
        "command": CommandAgent,
        "function": FunctionAgent,
        "python": PythonAgent,
        "http": HttpAgent,
        "replay": ReplayAgent,
        "oracle": Oracle,
        "idle": Idle,
        "deleter": Deleter,
        "chat": ChatAgent,
        "tools": ToolsAgent,
        **PROGRAMS,
    }


@pytest.hookimpl(trylast=True)
def pytest_agentbench_checks() -> Mapping[str, type[Check]]:
    return {
        "pytest": PytestCheck,
        "tests": TestsCheck,
        "run": RunCheck,
        "answer": AnswerCheck,
        "calls": CallsCheck,
        "never_calls": NeverCallsCheck,
        "judge": JudgeCheck,
        "python": PythonCheck,
        "score": ScoreCheck,
        "harbor": HarborCheck,
        "steps": StepsCheck,
        "swebench": SweBenchCheck,
    }


@pytest.hookimpl(trylast=True)
def pytest_agentbench_jails() -> Mapping[str, type[Jail]]:
    return {"bubblewrap": Bubblewrap, "docker": Docker, "none": Unjailed}


@pytest.hookimpl(trylast=True)
def pytest_agentbench_formats() -> Mapping[str, Format]:
    return {
        "humaneval": humaneval.read,
        "mbpp": mbpp.read,
        "swebench": swebench.read,
        "harbor": harbor.read,
        "exercism": exercism.read,
        "benchmark-yaml": benchmark_yaml.read,
        "commits": dataset_format.read,
    }
