"""Without a jail, a cell's processes stand among the user's own. It must end its own, and no others."""

import subprocess
import sys

import pytest

from pytest_agentbench import JailSpec
from pytest_agentbench.jails.unjailed import Unjailed
from pytest_agentbench.suite.jail import JailSettings
from tests.support.jails import processes_with, unique_seconds
from tests.support.needs import need_program
from tests.support.project import wait_until

NUMBER_GIVEN_AGAIN = """
import os, sys
from pathlib import Path
from subprocess import PIPE, Popen
from pytest_agentbench import JailSpec
from pytest_agentbench.jails.unjailed import Unjailed
from pytest_agentbench.suite.jail import JailSettings

folder, command, strangers_command = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
with Unjailed(JailSpec(JailSettings(), folder, folder / "jail", owner=folder)) as jail:
    number = int(jail.run(f"{command} echo $$").stdout)
    if command:
        os.wait()  # As process 1, this inherits what the command left.
    Path("/proc/sys/kernel/ns_last_pid").write_text(str(number - 1))
    stranger = Popen(strangers_command, shell=True, stdin=PIPE, stdout=PIPE, text=True, start_new_session=True)
    assert stranger.pid == number
    if strangers_command.endswith("&"):
        stranger.wait()
print(stranger.communicate("alive\\n")[0] or "killed", end="")
"""


@pytest.mark.parametrize("command", ["", "sleep 0.2 &"], ids=["left nothing", "left a child that ended"])
@pytest.mark.parametrize("stranger", ["cat", "exec 3<&0; cat <&3 &"], ids=["terminal", "daemon"])
def test_a_stranger_that_gets_an_ended_commands_number_is_left_alone(tmp_path, command, stranger):
    own_numbers = [need_program("unshare"), "--map-root-user", "--pid", "--fork", "--mount-proc"]
    script = [sys.executable, "-c", NUMBER_GIVEN_AGAIN, tmp_path, command, stranger]
    done = subprocess.run([*own_numbers, *script], capture_output=True, text=True)
    assert done.stdout == "alive\n", done.stderr


def test_what_a_command_left_is_ended_though_it_dropped_its_variables(tmp_path):
    mark = unique_seconds()
    with Unjailed(JailSpec(JailSettings(), tmp_path, tmp_path / "jail", owner=tmp_path)) as jail:
        jail.run(f"env -i sh -c 'touch left; sleep {mark}; true' &")
        wait_until((tmp_path / "left").exists)
    assert not processes_with(mark)
