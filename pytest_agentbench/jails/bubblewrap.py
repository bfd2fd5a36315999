"""The jail that needs no daemon: Linux namespaces, through bubblewrap."""

from __future__ import annotations

import marshal
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path

from pytest_agentbench.errors import CellFault, Unavailable
from pytest_agentbench.jails.port_forward import serve_forwards
from pytest_agentbench.jails.protocol import SYSTEM_PATH, Completed, Jail, JailSpec
from pytest_agentbench.jails.sandbox import Sandbox, bwrap, has_overlays
from pytest_agentbench.jails.streams import Streams, file_holding
from pytest_agentbench.suite.jail import JailSettings

_INSTALL = "Install it with: sudo apt-get install bubblewrap"
_UNBLOCK = (
    "It needs user namespaces. On Ubuntu 24.04: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0;"
    " in a container: --privileged"
)
# The mark tells a jail that failed from a command that did, and cannot be written if we have died meanwhile.
# The shell stays as process 1, since signals work otherwise for that one. It starts a path quickly,
# and any other name in a subshell, so that none is taken for a built-in.
_STARTED = b"+"
_LAUNCH = 'printf + >&2 || exit; case $1 in /*) "$@" ;; *) (exec "$@") ;; esac; exit $?'


class Bubblewrap(Jail):
    python = sys.executable

    def __init__(self, spec: JailSpec) -> None:
        super().__init__(spec)
        self._lock = threading.Lock()
        self._session: _InitSession | None = None
        self._alone: Sandbox | None = None

    @classmethod
    def probe(cls) -> str:
        program = bwrap()
        if program is None:
            why = f"is not installed. {_INSTALL}" if sys.platform == "linux" else "runs only on Linux"
            raise Unavailable(f"bubblewrap {why}")
        with tempfile.TemporaryDirectory(prefix="agentbench-probe-") as folder:
            try:
                cls(JailSpec(JailSettings(), Path(folder), Path(folder))).run(["true"], timeout=60, last=True)
            except CellFault as fault:
                raise Unavailable(f"{fault.detail}. {_UNBLOCK}") from None
        return subprocess.run(
            [program, "--version"], capture_output=True, text=True, check=False
        ).stdout.strip()

    @classmethod
    def has_overlays(cls) -> bool:
        return has_overlays()

    @classmethod
    def host_path(cls) -> str:
        return f"{os.path.dirname(sys.executable)}:{SYSTEM_PATH}"

    def execute(
        self, argv: list[str], stdin: bytes, env: dict[str, str], timeout: float | None, cwd: str, last: bool
    ) -> Completed:
        with Streams(stdin, self.spec.settings.output) as streams:
            with self._lock:
                if self.closed:
                    raise CellFault("cancelled", "the cell has ended")
                if self._session is None and (self.spec.forwards or not last):
                    self._session = _InitSession(
                        self.spec, [self.forwarded_port(name) for name in self.spec.forwards]
                    )
                session = self._session
            if session:
                return session.run(argv, env, cwd, streams, timeout)
            return self._run_alone(argv, env, cwd, streams, timeout)

    def _run_alone(
        self, argv: list[str], env: dict[str, str], cwd: str, streams: Streams, timeout: float | None
    ) -> Completed:
        """Saves starting Python as process 1, which takes longer than the jail itself."""
        launch = ["/bin/sh", "-c", _LAUNCH, "sh", *argv]
        self._alone = sandbox = Sandbox(self.spec, launch, env, cwd, streams.child_ends)
        in_time = streams.follow_process(sandbox.process, timeout, sandbox.monitor.check)
        code = sandbox.kill()
        if in_time and not streams.stderr.startswith(_STARTED):
            raise _did_not_start(bytes(streams.stderr))
        del streams.stderr[: len(_STARTED)]
        return streams.completed(code, timed_out=not in_time)

    def stop(self) -> None:
        with self._lock:
            session, alone, self._session, self._alone = self._session, self._alone, None, None
        if alone:
            alone.kill()
        if session:
            session.end()


class _InitSession:
    """A sandbox whose process 1 is `init.py`. A thread starts it, forwards its ports and watches its limits."""

    def __init__(self, spec: JailSpec, ports: Sequence[int]) -> None:
        self._control, theirs = socket.socketpair()
        self._was_ended = False
        started: Future[Sandbox] = Future()
        threading.Thread(target=self._serve, args=(spec, ports, theirs, started), daemon=True).start()
        try:
            self._sandbox = started.result()
        except BaseException:
            self._control.close()
            raise

    def _serve(
        self, spec: JailSpec, ports: Sequence[int], theirs: socket.socket, started: Future[Sandbox]
    ) -> None:
        try:
            argv = [sys.executable, "-I", "-S", "-c", Path(__file__).with_name("init.py").read_text()]
            with theirs, open(file_holding(b""), "rb") as log:
                streams = (theirs.fileno(), log.fileno(), log.fileno())
                sandbox = Sandbox(spec, [*argv, *map(str, ports)], {"LANG": "C.UTF-8"}, "/", streams)
                theirs.close()
                ready, descriptors, _, _ = socket.recv_fds(self._control, 1, len(ports))
                if not ready:
                    sandbox.kill()
                    raise _did_not_start(os.pread(log.fileno(), 4096, 0))
        except Exception as error:
            started.set_exception(error)
            return
        listeners = [socket.socket(fileno=descriptor) for descriptor in descriptors]
        started.set_result(sandbox)

        def pause() -> float | None:
            try:
                return sandbox.monitor.check() if sandbox.process.poll() is None else None
            except CellFault:
                sandbox.kill()
                return None

        serve_forwards(dict(zip(listeners, spec.forwards.values(), strict=True)), pause)

    def run(
        self, argv: list[str], env: dict[str, str], cwd: str, streams: Streams, timeout: float | None
    ) -> Completed:
        status, theirs = socket.socketpair()
        with status, theirs, open(file_holding(marshal.dumps((argv, env, cwd))), "rb") as request:
            try:
                socket.send_fds(
                    self._control, [b"."], [request.fileno(), *streams.child_ends, theirs.fileno()]
                )
                theirs.close()
                if not streams.follow(status.fileno(), timeout):
                    return streams.completed(-signal.SIGKILL, timed_out=True)
                return streams.completed(int(status.recv(16)), timed_out=False)
            except (OSError, ValueError):
                if self._was_ended:
                    return streams.completed(-signal.SIGKILL, timed_out=True)
                # It had started, so what ended it came from inside.
                died = CellFault("resource_limit", "the jail's first process was killed, or could not fork")
                raise self._sandbox.monitor.breach or died from None

    def end(self) -> None:
        self._was_ended = True
        self._sandbox.kill()
        self._control.close()


def _did_not_start(said: bytes) -> CellFault:
    return CellFault("jail", f"bubblewrap could not start ({said.decode(errors='replace').strip()})")
