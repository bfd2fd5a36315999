"""What the gateway adds to a request, to a streamed chunk, and to memory over a long stream.

    python benchmarks/gateway.py

The provider, the gateway and the client are three processes. Calls through the gateway take turns with
direct calls to the same provider, so that both meet the same load.
"""

import argparse
import asyncio
import http.client
import json
import multiprocessing
import re
import socket
import statistics
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psutil
from aiohttp import web

from pytest_agentbench.gateway.access import Grant
from pytest_agentbench.gateway.background import BackgroundServer
from pytest_agentbench.gateway.routes import resolve_route
from pytest_agentbench.gateway.server import Gateway
from pytest_agentbench.llm.sse import encode_event
from pytest_agentbench.redaction import Redactor
from pytest_agentbench.store.journal import Journal
from pytest_agentbench.store.records import NANO, CellKey, RunInfo
from pytest_agentbench.suite.models import Model

MEGABYTE = 10**6
USAGE = {"prompt_tokens": 10, "completion_tokens": 10}


async def provide(request):
    """A provider that takes no time. Each chunk says when it was sent."""
    asked = json.loads(await request.read())
    if not asked.get("stream"):
        choice = {"message": {"content": "Hello."}, "finish_reason": "stop"}
        return web.json_response({"choices": [choice], "usage": USAGE})
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for _ in range(asked["chunks"]):
        await asyncio.sleep(asked["pause"])
        text = f"sent at {time.monotonic_ns()}".ljust(asked["size"])
        await response.write(encode_event({"choices": [{"delta": {"content": text}}]}))
    await response.write(encode_event({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": USAGE}))
    return response


def run_provider(pipe):
    listener = socket.create_server(("127.0.0.1", 0))
    with closing(BackgroundServer(provide, listener, 10 * MEGABYTE)):
        pipe.send(listener.getsockname())
        pipe.recv()


def run_gateway(pipe, folder, port):
    entry = {"api": "openai", "base_url": f"http://127.0.0.1:{port}/v1", "price": {"input": 1, "output": 4}}
    routes = {"model": resolve_route("m", Model.model_validate(entry))}
    options = {"socket_path": folder / "socket", "redactor": Redactor(["sk-" + "0" * 40]), "on_stop": print}
    with (
        Journal.create(folder / "journal.sqlite", RunInfo()) as journal,
        Gateway(journal, budget=1000 * NANO, **options) as gateway,
    ):
        pipe.send(gateway.grant(Grant(1, CellKey("s", "t", "a", 1), 0, routes, folder))["model"])
        pipe.recv()
        assert gateway.revoke(1).fault is None
        assert {request.state for request in journal.requests()} == {"settled"}


@contextmanager
def process(target, *arguments):
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("spawn").Process(
        target=target, args=(theirs, *arguments), daemon=True
    )
    child.start()
    theirs.close()
    try:
        yield psutil.Process(child.pid), ours.recv()
    finally:
        ours.send("end")
        child.join()
    assert child.exitcode == 0


class Caller:
    def __init__(self, family, address, key=""):
        self.connection = http.client.HTTPConnection("localhost")
        self.connection.sock = socket.socket(family)
        self.connection.sock.connect(address)
        if family == socket.AF_INET:
            self.connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.headers = {"authorization": f"Bearer {key}"}

    def post(self, content):
        self.connection.request("POST", "/v1/chat/completions", content, self.headers)
        response = self.connection.getresponse()
        assert response.status == 200, response.read()
        return response

    def request_seconds(self, content):
        start = time.perf_counter()
        self.post(content).read()
        return [time.perf_counter() - start]

    def chunk_seconds(self, content):
        stamps = (re.search(rb"sent at (\d+)", line) for line in self.post(content))
        return [(time.monotonic_ns() - int(stamp[1])) / 1e9 for stamp in stamps if stamp]


def body(kilobytes=1, **more):
    messages = [{"role": "user", "content": f"{number} {'word ' * 190}"} for number in range(kilobytes)]
    return json.dumps({"model": "m", "messages": messages, **more}).encode()


def compare(label, callers, measure, content, rounds):
    samples = {caller: [] for caller in callers}
    for _ in range(rounds):
        for caller in callers:
            samples[caller] += measure(caller, content)
    direct, through = (1000 * statistics.median(samples[caller]) for caller in callers)
    print(
        f"{label:<22}{direct:>8.2f} ms{through:>8.2f} ms{through - direct:>8.2f} ms{through / direct:>8.1f}x"
    )


def watch_memory(caller, gateway, megabytes):
    response = caller.post(body(stream=True, chunks=megabytes * 1000, size=1000, pause=0))
    sizes = [gateway.memory_info().rss]
    while response.read(MEGABYTE):
        sizes.append(gateway.memory_info().rss)
    print(
        f"gateway's memory over a {megabytes} MB stream: {sizes[0] / MEGABYTE:.1f} MB at the start,"
        f" {max(sizes) / MEGABYTE:.1f} MB at most ({max(sizes) / sizes[0]:.2f}x)"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--requests", type=int, default=1000)
    parser.add_argument("--megabytes", type=int, default=100)
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        _, address = stack.enter_context(process(run_provider))
        gateway, key = stack.enter_context(process(run_gateway, folder, address[1]))
        callers = Caller(socket.AF_INET, address), Caller(socket.AF_UNIX, str(folder / "socket"), key)
        print(f"{'median':<22}{'direct':>11}{'gateway':>11}{'added':>11}{'ratio':>9}")
        compare("request of 1 kB", callers, Caller.request_seconds, body(1), options.requests)
        compare("request of 100 kB", callers, Caller.request_seconds, body(100), options.requests)
        paced = body(stream=True, chunks=50, size=40, pause=0.002)
        compare("streamed chunk", callers, Caller.chunk_seconds, paced, max(options.requests // 50, 1))
        watch_memory(callers[1], gateway, options.megabytes)


if __name__ == "__main__":
    main()
