"""An interactive shell in a jail. It gets a terminal of its own, since one that shared ours could type into it."""

from __future__ import annotations

import os
import select
import shutil
import termios
import tty

from pytest_agentbench.jails.inbound import start_with_streams
from pytest_agentbench.jails.protocol import Jail

_STDIN, _STDOUT = 0, 1
_IN_A_TERMINAL = """\
import pty, sys
pty.spawn(["sh", "-c", 'stty cols "$0" rows "$1"; exec "$(command -v bash || echo sh)" -i'] + sys.argv[1:])
"""


def attach_shell(jail: Jail) -> None:
    """Returns when the shell ends. The jail needs the `INBOUND` forward."""
    command = [jail.python, "-I", "-S", "-c", _IN_A_TERMINAL, *map(str, shutil.get_terminal_size())]
    _, inside = start_with_streams(jail, command, {"TERM": os.environ.get("TERM", "xterm")})
    before = termios.tcgetattr(_STDIN)
    tty.setraw(_STDIN, termios.TCSADRAIN)
    try:
        with inside, open(_STDOUT, "wb", closefd=False) as screen:
            while True:
                ready, _, _ = select.select([_STDIN, inside.fileno()], [], [])
                if not (data := os.read(ready[0], 65536)):
                    return
                if ready[0] == _STDIN:
                    inside.sendall(data)
                else:
                    screen.write(data)
                    screen.flush()
    finally:
        termios.tcsetattr(_STDIN, termios.TCSADRAIN, before)
