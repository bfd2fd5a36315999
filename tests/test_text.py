import re

import pytest

from pytest_agentbench.text import for_terminal
from tests.support.project import echo_task

COMMANDS = "said\n::error::one\n \t::stop-commands::two\nsee ##[error]three ##vso[task.complete]four"
COMMAND = re.compile(r"^\s*::.*::|##\w*\[", re.MULTILINE)


@pytest.mark.parametrize(
    "text", [COMMANDS, "###[a]", "\u2003::a::", "a\r::b::", "\x1b[0m::a::", "#\x1b[0m#[a]"]
)
def test_no_command_is_left_and_a_second_pass_changes_nothing(text):
    safe = for_terminal(text)
    assert not COMMAND.search(safe)
    assert for_terminal(safe) == safe


def test_other_text_stays_as_it_is():
    text = "::1 localhost\nstd::vector::size ## a title [x]"
    assert for_terminal(text) == text


def test_an_agent_s_words_are_no_command_to_a_ci_runner(project):
    project.env["CI"] = "true"
    project.write("bench/arms.py", f"def act(cell):\n    print({COMMANDS!r})\n    return {COMMANDS!r}")
    project.write(
        "bench/test_it.py",
        """
        import pytest

        @pytest.mark.agentbench
        def test_it(agent):
            raise ValueError(agent.run("Go.").partition("see")[0])
        """,
    )
    fails = {"run": 'cat "$AGENTBENCH_ANSWER_FILE"; false'}
    project.suite(
        note=COMMANDS.partition("\n")[2],
        arms={"A": {"python": "arms:act"}, "B": {"command": ["sh", "-c", 'echo "$0" >&2; false', COMMANDS]}},
        tasks=[
            echo_task("##[t]", checks=[fails], solution_answer=COMMANDS),
            echo_task("u", needs=[COMMANDS]),
        ],
        jail={"kind": "none"},
    )
    runs = [
        project.pytest("bench", "-rA", "-v", into="out"),
        project.agentbench("show", "out", "##[t][A-1]", "--full"),
        project.agentbench("report", "out"),
        project.agentbench("check", "bench"),
        project.agentbench("show", COMMANDS),
    ]
    for run in runs:
        assert "\\::error::one" in run.output, run
        assert not COMMAND.findall(run.output), run
