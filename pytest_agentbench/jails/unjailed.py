"""`--jail=none`: plain processes, with a clean environment and the limits, but with all of the user's rights."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from typing import TYPE_CHECKING

from pytest_agentbench.jails.limits import TICK, LimitMonitor, ResourceUse
from pytest_agentbench.jails.port_forward import serve_forwards
from pytest_agentbench.jails.protocol import HOME, INBOX, WORKSPACE, Completed, Jail, JailSpec
from pytest_agentbench.jails.streams import Streams

if TYPE_CHECKING:
    import psutil

_MARK = "AGENTBENCH_UNJAILED"


class Unjailed(Jail):
    """It cannot mount, so it rewrites the jail's fixed paths in commands and variables."""

    isolated = False
    python = sys.executable

    def __init__(self, spec: JailSpec) -> None:
        super().__init__(spec)
        places = {
            WORKSPACE: spec.workspace,
            HOME: spec.home,
            INBOX: spec.inbox,
            **self.spec.mounts,
            **self.spec.writable,
        }
        self._places = {place: str(path) for place, path in places.items()}
        names = "|".join(map(re.escape, sorted(self._places, key=len, reverse=True)))
        self._named = re.compile(rf"(?<![\w./~-])({names})(?![\w.-])")
        self._mark = secrets.token_hex(8)
        self._sessions: dict[int, list[psutil.Process]] = {}
        """Each command's session: the command while it runs, then the processes that it left."""
        self._born = time.time() - 2  # The system's own clock for processes is coarse.
        self._listeners = {name: socket.create_server(("127.0.0.1", 0)) for name in spec.forwards}
        self._ports = {name: listener.getsockname()[1] for name, listener in self._listeners.items()}
        if spec.forwards:
            forwards = {self._listeners[name]: forward for name, forward in spec.forwards.items()}
            threading.Thread(
                target=serve_forwards, args=(forwards, lambda: None if self.closed else TICK), daemon=True
            ).start()

    @classmethod
    def probe(cls) -> str:
        return "none"

    def inside(self, text: str) -> str:
        return self._named.sub(lambda found: self._places[found[0]], text)

    def listening(self, port: int) -> bool:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
            return True
        return False

    def forwarded_port(self, name: str) -> int:
        return int(self._ports[name])

    @classmethod
    def host_path(cls) -> str:
        return ":".join((os.path.dirname(sys.executable), *os.get_exec_path()))

    def execute(
        self, argv: list[str], stdin: bytes, env: dict[str, str], timeout: float | None, cwd: str, last: bool
    ) -> Completed:
        import psutil

        env = {name: self.inside(value) for name, value in env.items()}
        env |= {"TMPDIR": str(self.spec.tmp), _MARK: self._mark}
        with Streams(stdin, self.spec.settings.output) as streams:
            try:
                process = subprocess.Popen(
                    [self.inside(word) for word in argv],
                    stdin=streams.child_ends[0],
                    stdout=streams.child_ends[1],
                    stderr=streams.child_ends[2],
                    env=env,
                    cwd=self.inside(cwd),
                    start_new_session=True,
                )
            except OSError as error:
                return Completed(127, "", f"{argv[0]}: {error.strerror}\n")
            self._sessions[process.pid] = [psutil.Process(process.pid)]
            in_time = False
            try:
                in_time = streams.follow_process(process, timeout, LimitMonitor(self.spec, self._usage).check)
            finally:
                if not in_time:
                    with contextlib.suppress(OSError):
                        os.killpg(process.pid, signal.SIGKILL)
                self._sessions[process.pid] = _members(process.pid, psutil.pids())
            return streams.completed(process.wait(), timed_out=not in_time)

    def stop(self) -> None:
        import psutil

        sessions = self._live_sessions()
        while self._sessions and (alive := self._processes(sessions)):
            for process in alive:
                with contextlib.suppress(psutil.Error):
                    process.kill()
        self._sessions.clear()

    def _live_sessions(self) -> set[int]:
        """Those that a process of ours still holds. The number of an empty one may have gone to a stranger."""
        return {
            session
            for session, known in self._sessions.copy().items()
            if _members(session, [process.pid for process in known if process.is_running()])
        }

    def _processes(self, sessions: set[int]) -> list[psutil.Process]:
        """Those in these sessions, and those that left but still carry our variable."""
        import psutil

        found = []
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                ours = os.getsid(pid) in sessions or (
                    process.create_time() >= self._born and process.environ().get(_MARK) == self._mark
                )
                if ours and process.status() != psutil.STATUS_ZOMBIE:
                    process.send_signal(0)  # One that we may not kill would be waited for without end.
                    found.append(process)
        return found

    def _usage(self) -> ResourceUse:
        import psutil

        memory = threads = 0
        for process in self._processes(self._live_sessions()):
            with contextlib.suppress(psutil.Error):
                memory += process.memory_info().rss
                threads += process.num_threads()
        return ResourceUse(memory, threads)


def _members(session: int, pids: list[int]) -> list[psutil.Process]:
    import psutil

    found = []
    for pid in pids:
        with contextlib.suppress(psutil.Error, OSError):
            if os.getsid(pid) == session:
                found.append(psutil.Process(pid))
    return found
