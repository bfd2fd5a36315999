"""A Docker jail from its first command until it is stopped: its container, forwarded ports, commands and limits."""

from __future__ import annotations

import contextlib
import math
import select
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from pytest_agentbench.errors import AgentbenchError, CellFault
from pytest_agentbench.jails.docker import layout
from pytest_agentbench.jails.docker.compose import ComposeProject
from pytest_agentbench.jails.docker.container import Container
from pytest_agentbench.jails.docker.engine import ENGINE_ERRORS, engine_faults, find_engine
from pytest_agentbench.jails.docker.file_sync import FileSync
from pytest_agentbench.jails.docker.images import Image, default_image, pull
from pytest_agentbench.jails.docker.port_forward import NOBODY, open_forwards
from pytest_agentbench.jails.docker.process_streams import STDERR, STDOUT, ProcessStreams
from pytest_agentbench.jails.fallback_pytest import FALLBACK_PYTEST
from pytest_agentbench.jails.limits import TICK, LimitMonitor, ResourceUse, over_limit, usage_breach
from pytest_agentbench.jails.protocol import HOME, WORKSPACE, Completed, JailSpec, PortForward

# It waits for us, and then says its process id, which tells a jail that failed from a command that did.
_LAUNCH = 'read -r _ || exit; echo $$ >&2; cd "$0" || exit 127; exec "$@"'
_UNTIL_IT_PASSES = 'cd "$0"; for _ in $(seq 200); do "$@" >/dev/null 2>&1 && exit; sleep 0.25; done; "$@"'
_KILLED = 137
_PAUSE = 0.2
_LAYER_PAUSE = 2
_SECONDS_FOR_OUR_COMMANDS = 60


class ContainerSession:
    def __init__(self, spec: JailSpec, forwards: Mapping[int, PortForward]) -> None:
        self.interrupted_at = -math.inf
        self._spec = spec
        self._ended = threading.Event()
        self._ending = threading.Lock()
        self._containers: list[Container] = []
        self._monitor = LimitMonitor(spec, self._usage)
        self._breach: CellFault | None = None
        self._file_sync: FileSync | None = None
        self._services: ComposeProject | None = None
        with engine_faults("start the jail"):
            engine = find_engine()
            self._client = engine.connect()
            try:
                self.image = Image.inspect(self._client, str(spec.settings.image))
                options = layout.host_options(spec, engine)
                if spec.settings.compose:
                    self._services = ComposeProject(spec.settings.compose, engine, spec.owner)
                    self.image = self._services.as_main(self.image)
                    options |= self._services.start()
                init_user = self._user = layout.own_user(engine)
                if spec.settings.workdir:
                    # In a container that another user started, even root has no capabilities.
                    init_user, self._user = "0", spec.settings.user or self.image.user
                self._container = self._relays = self._add(str(spec.settings.image), init_user, **options)
                if spec.settings.workdir:
                    self._file_sync = FileSync(
                        spec, self.image, self._client, self._container.id, self._script
                    )
                    self._file_sync.copy_in(self._own_variables())
                if self._services and (test := self._services.health_test()):
                    self._script(
                        _UNTIL_IT_PASSES,
                        self.image.user,
                        self.image.workdir,
                        "env",
                        *map("=".join, self._own_variables().items()),
                        *test,
                    )
                if forwards and not open_forwards(self._container, forwards):
                    self._open_forwards_beside(forwards, options.get("network_mode"))
            except BaseException:
                self.end()
                raise
        threading.Thread(target=self._watch_limits, daemon=True).start()

    def adapt(self, env: dict[str, str]) -> dict[str, str]:
        """A jail's usual variables, less those that the image knows better."""
        known = {"LANG"} & self.image.env.keys()
        if self._spec.settings.workdir:
            known |= {"USER"} if any(self._spec.home.iterdir()) else {"USER", "HOME"}
        ours = {name: value for name, value in env.items() if name not in known}
        path = ":".join((*self._spec.path, self.image.env["PATH"]))
        if self._services and "NO_PROXY" in ours:
            ours["NO_PROXY"] = ours["no_proxy"] = ",".join((ours["NO_PROXY"], *self._services.host_names))
        return (
            ours
            | {name: value for name, value in self.image.env.items() if name == "PYTHONPATH"}
            | self._own_variables()
            | {"PATH": path, "AGENTBENCH_FALLBACK_PYTEST": FALLBACK_PYTEST}
            | dict(self._spec.env)
        )

    def _own_variables(self) -> dict[str, str]:
        return {**(self._services.env if self._services else {}), **self._spec.env}

    def start_relay(self, argv: Sequence[str]) -> None:
        with engine_faults("reach a server in the jail"):
            self._relays.start(argv, NOBODY, {})[1].close()

    def run(
        self,
        argv: Sequence[str],
        stdin: bytes,
        env: Mapping[str, str],
        timeout: float | None,
        cwd: str,
        user: str | None = None,
    ) -> Completed:
        """`user` stands in for the agent's, and has its own home in the image."""
        file_sync = self._file_sync
        if user is not None:
            env = {name: value for name, value in env.items() if (name, value) != ("HOME", HOME)}
        try:
            with engine_faults("run a command"):
                if file_sync and user is None:
                    file_sync.send_home()
                folder = file_sync.workdir if file_sync and cwd == WORKSPACE else cwd
                done = self._run(argv, stdin, env, timeout, folder, user or self._user)
                if file_sync and user is None:
                    file_sync.fetch_outputs()
        except CellFault:
            self._require_running()
            raise
        self._require_running()
        return done

    def put(self, folder: Path, place: str | None) -> None:
        """None is the working directory."""
        if self._file_sync is None:
            raise CellFault("jail", "the container is read-only. Set jail.workdir")
        with engine_faults(f"copy files to {place or self._file_sync.workdir}"):
            if place:
                self._file_sync.put(folder, place)
            else:
                self._file_sync.lay(folder)

    def end(self) -> None:
        self._ended.set()
        with self._ending:
            while self._containers:
                self._containers.pop().remove()
            if services := self._services:
                self._services = None
                services.stop()
            self._client.close()

    def _add(self, image: str, user: str, **options: object) -> Container:
        self._containers.append(Container(self._client, image, self._spec.owner, user, **options))
        return self._containers[-1]

    def _open_forwards_beside(self, forwards: Mapping[int, PortForward], network: str | None) -> None:
        """An image with no Python gets a second container, which shares its loopback."""
        try:
            image = pull(self._client, default_image())
        except AgentbenchError as lack:
            raise CellFault(
                "jail", f"the image has no python3 to reach the gateway with, and {lack}"
            ) from None
        self._relays = self._add(
            image, NOBODY, network_mode=network or f"container:{self._container.id}", read_only=True
        )
        if not open_forwards(self._relays, forwards):
            fix = "Set AGENTBENCH_IMAGE to an image that has it"
            raise CellFault("jail", f"neither the task's image nor {default_image()} has python3. {fix}")

    def _script(self, script: str, user: str, *words: str) -> str:
        done = self._run(["/bin/sh", "-c", script, *words], b"", {}, _SECONDS_FOR_OUR_COMMANDS, "/", user)
        if done.returncode:
            raise CellFault("jail", f"the container could not be set up ({done.output})")
        return done.stdout

    def _run(
        self,
        argv: Sequence[str],
        stdin: bytes,
        env: Mapping[str, str],
        timeout: float | None,
        cwd: str,
        user: str,
    ) -> Completed:
        process, streams = self._container.start(["/bin/sh", "-c", _LAUNCH, cwd, *argv], user, env)
        with streams:
            sender = threading.Thread(target=lambda: streams.send(b"\n" + stdin, last=True), daemon=True)
            sender.start()
            printed, code = self._follow(process, streams, math.inf if timeout is None else timeout)
        pid, _, stderr = printed[STDERR].partition(b"\n")
        stdout = printed[STDOUT].decode(errors="replace")
        if not pid.isdigit():
            said = stdout + pid.decode(errors="replace")
            raise CellFault("jail", f"Docker could not start a command ({said.strip()})")
        if code is None:
            kill = ["/bin/sh", "-c", 'kill -9 "-$0" "$0"', pid.decode()]
            with self._container.start(kill, user, {})[1] as killing:
                while killing.receive() is not None:
                    pass
        return Completed(
            _KILLED if code is None else code, stdout, stderr.decode(errors="replace"), code is None
        )

    def _follow(
        self, process: str, streams: ProcessStreams, timeout: float
    ) -> tuple[dict[int, bytearray], int | None]:
        """What it printed, and its exit code unless the time ran out. The engine's delay is not its time."""
        printed = {STDOUT: bytearray(), STDERR: bytearray()}
        poll = select.poll()
        poll.register(streams, select.POLLIN)
        began = time.monotonic()
        deadline, is_open = began + _SECONDS_FOR_OUR_COMMANDS, True
        while time.monotonic() < deadline and not self._ended.is_set():
            if printed[STDERR] and self.interrupted_at > began:
                break
            if not is_open:
                if (code := self._container.exit_code(process)) is not None:
                    return printed, code
                time.sleep(TICK / 5)
            elif poll.poll(TICK * 1000):
                pieces = streams.receive()
                is_open = pieces is not None
                for stream, data in pieces or ():
                    if stream == STDERR and not printed[STDERR]:
                        deadline = time.monotonic() + timeout
                    printed.get(stream, printed[STDERR]).extend(data)
                if sum(map(len, printed.values())) > self._spec.settings.output:
                    raise over_limit("output", "output", self._spec.settings.output)
        # It may have ended in time, and left a child that holds its streams open.
        return printed, self._container.exit_code(process)

    def cpu_seconds(self) -> float:
        counters = self._container.counters() or {}
        return counters.get("cpu.stat usage_usec", 0) / 1e6 or counters.get("cpuacct.usage", 0) / 1e9

    def _usage(self) -> ResourceUse:
        """The kernel tells only that it killed or refused, which counts as just over the limit."""
        limits, counters = self._spec.settings, self._container.counters()
        if counters is None:
            self._ended.set()
            return ResourceUse(0, 0)
        killed = counters.get("memory.events oom_kill") or counters.get("memory.oom_control oom_kill")
        processes = counters.get("pids.current", 0) - layout.OUR_PROCESSES
        return ResourceUse(
            limits.memory + 1 if killed else 0,
            limits.processes + 1 if counters.get("pids.events max") else processes,
        )

    def _require_running(self) -> None:
        """Raises the limit that has been passed, or says that the container is gone."""
        if self._breach is None and not self._ended.is_set():
            self._breach = usage_breach(self._spec, self._usage())
        if self._breach:
            raise self._breach
        if self._ended.is_set():
            try:
                self._client.ping()
            except ENGINE_ERRORS:
                raise CellFault("jail", "the Docker engine has stopped") from None
            raise CellFault("resource_limit", "the jail's first process was killed, or could not fork")

    def _watch_limits(self) -> None:
        limits, next_layer = self._spec.settings, time.monotonic() + _LAYER_PAUSE
        try:
            while not self._ended.wait(_PAUSE):
                self._monitor.check()
                if limits.workdir and (started := time.monotonic()) >= next_layer:
                    with contextlib.suppress(*ENGINE_ERRORS):
                        if self._container.written() > limits.disk:
                            raise over_limit("files' size", "disk", limits.disk)
                    next_layer = time.monotonic() + max(_LAYER_PAUSE, 10 * (time.monotonic() - started))
        except CellFault as fault:
            self._breach = fault
            self.end()
