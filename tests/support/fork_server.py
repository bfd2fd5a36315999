"""Runs `python -m MODULE` in a fork of an interpreter that has done the imports, which are half of a short run."""

import atexit
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
from collections import deque
from contextlib import suppress

import psutil

_IMPORTS = """
    pytest unittest execnet aiohttp.web httpx2 lxml.etree numpy.ma pydantic.dataclasses rich.console rich.table
    pytest_agentbench.plugin.collection pytest_agentbench.plugin.sessionfinish
    pytest_agentbench.gateway.server pytest_agentbench.report.files pytest_agentbench.report.terminal
"""
_READ_AT_START = ("PYTHON", "LANG", "LC_", "OPENBLAS_")
_idle = deque()


def read_at_start(env):
    """The variables that a fork is too late for."""
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


def run_forked(module, arguments, env, cwd, timeout):
    """Returns the exit code and the output. All calls must agree on `read_at_start(env)`."""
    # Two take turns, so that a test's runs differ in the order of their sets, as fresh interpreters do.
    server = _idle.popleft() if len(_idle) > 1 else _Server(read_at_start(env))
    try:
        done = server.run([module, arguments, env, str(cwd)], timeout)
    except BaseException:
        server.close()
        raise
    _idle.append(server)
    return done


class _Server:
    def __init__(self, env):
        self._orders, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = [sys.executable, __file__, str(theirs.fileno())]
            # Python learns at its start that its output is a pipe.
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            self._process = psutil.Popen(command, env=env, pass_fds=[theirs.fileno()], **streams)
        atexit.register(self.close)

    def run(self, order, timeout):
        reading, writing = os.pipe()
        with open(reading) as pipe:
            with open(writing, "w"):
                socket.send_fds(self._orders, [json.dumps(order).encode()], [writing])
            output = subprocess.check_output("cat", stdin=pipe, text=True, timeout=timeout)
        self._orders.settimeout(timeout)
        return int(self._orders.recv(16)), output

    def close(self):
        with suppress(psutil.NoSuchProcess):
            for child in self._process.children():
                child.kill()
        self._orders.close()
        sys.stderr.write(self._process.communicate()[0].decode())


def _next_order():
    """Returns only in a fork."""
    with socket.socket(fileno=int(sys.argv[1])) as orders:
        while True:
            order, descriptors, *_ = socket.recv_fds(orders, 2**20, 1)
            if not order:
                os._exit(0)
            if not (child := os.fork()):
                return descriptors[0], *json.loads(order)
            os.close(descriptors[0])
            orders.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def _load():
    """Imports, and builds the validators and templates that each run would."""
    for name in _IMPORTS.split():
        importlib.import_module(name)
    from pytest_agentbench.report.templates import _environment
    from pytest_agentbench.suite.fields import Section

    sections = [Section]
    for section in sections:
        section.model_rebuild()
        sections += section.__subclasses__()
    for name in _environment().list_templates(["html"]):
        _environment().get_template(name)


def _main():
    del sys.path[0]
    _load()
    gc.freeze()  # A collection would touch, and so copy, every page.
    output, module, sys.argv[1:], env, cwd = _next_order()
    for stream in (1, 2):
        os.dup2(output, stream)
    os.close(output)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    sys.path.insert(0, os.getcwd())
    signal.signal(signal.SIGINT, signal.default_int_handler)
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _main()
