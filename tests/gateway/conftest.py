import itertools
import json
import tempfile
from contextlib import ExitStack
from pathlib import Path

import httpx2
import pytest

from pytest_agentbench.gateway import answering, limiter
from pytest_agentbench.gateway.access import Grant
from pytest_agentbench.gateway.routes import resolve_route
from pytest_agentbench.gateway.server import Gateway
from pytest_agentbench.redaction import Redactor
from pytest_agentbench.store.evidence import EXCHANGES
from pytest_agentbench.store.journal import Journal
from pytest_agentbench.store.records import CellKey, RunInfo
from pytest_agentbench.suite.models import Model
from tests.support.dates import set_price_date
from tests.support.upstream import KEY, KEY_VARIABLE, Upstream


class Cell:
    """One attempt's view of the gateway."""

    def __init__(self, bench, grant):
        self.bench = bench
        self.grant = grant
        self.keys = bench.gateway.grant(grant)
        self.key = self.keys["model"]

    def request(self, wire="chat", prompt="Hello", *, stream=False, key=None, model=None, **more):
        model = model or self.grant.routes["model"].model.id
        message = {"role": "user", "content": prompt}
        action = "streamGenerateContent?alt=sse" if stream else "generateContent"
        common = {"model": model, "stream": stream}
        path, body = {
            "chat": ("/v1/chat/completions", common | {"messages": [message]}),
            "responses": ("/v1/responses", common | {"input": [message]}),
            "messages": ("/v1/messages", common | {"messages": [message]}),
            "gemini": (f"/v1beta/models/{model}:{action}", {"contents": [{"parts": [{"text": prompt}]}]}),
        }[wire]
        headers = {"authorization": f"Bearer {key or self.key}"}
        return self.bench.http.build_request("POST", path, content=json.dumps(body | more), headers=headers)

    def ask(self, *args, **kwargs):
        return self.bench.http.send(self.request(*args, **kwargs))

    def say(self, *args, **kwargs):
        return self.ask("chat", *args, **kwargs).json()["choices"][0]["message"]["content"]

    def end(self, **options):
        return self.bench.gateway.revoke(self.grant.attempt, **options)

    @property
    def rows(self):
        return list(self.bench.journal.requests(self.grant.attempt))

    @property
    def exchanges(self):
        return [json.loads(line) for line in (self.grant.evidence / EXCHANGES).read_bytes().splitlines()]


class Bench:
    """A journal, a gateway and the providers behind it."""

    def __init__(self, folder, stack):
        self.folder = folder
        self.stack = stack
        self.stops = []
        self.gateway = None
        self.attempts = itertools.count(1)
        self.journal = stack.enter_context(Journal.create(folder / "journal.sqlite", RunInfo()))

    def start(self, budget=None):
        # A socket's path must be short, and tmp_path is not.
        path = Path(self.stack.enter_context(tempfile.TemporaryDirectory())) / "gateway"
        options = {"socket_path": path, "redactor": Redactor([KEY]), "on_stop": self.stops.append}
        self.gateway = self.stack.enter_context(Gateway(self.journal, budget=budget, **options))
        limits = httpx2.Limits(max_connections=None)
        transport = httpx2.HTTPTransport(uds=str(path), verify=False, limits=limits)
        self.http = self.stack.enter_context(
            httpx2.Client(transport=transport, base_url="http://gateway", timeout=30)
        )

    def upstream(self, script=None, **options):
        return self.stack.enter_context(Upstream(script, **options))

    def cell(self, model, *, others=None, task="task", arm="A", trial=1, seed=1, **limits):
        if self.gateway is None:
            self.start()
        attempt = next(self.attempts)
        models = {"model": model, **(others or {})}
        routes = {
            role: resolve_route(entry.get("id", "stand-in"), Model.model_validate(entry))
            for role, entry in models.items()
        }
        key, evidence = CellKey("suite", task, arm, trial), self.folder / f"attempt-{attempt}"
        return Cell(self, Grant(attempt, key, seed, routes, evidence, **limits))

    def paid(self, script=None, wire="chat", **model):
        """A provider that follows the script, and a cell whose model it serves."""
        upstream = self.upstream(script)
        api = {"messages": "anthropic", "gemini": "gemini"}.get(wire, "openai")
        return upstream, self.cell(upstream.model(api, **model))

    @property
    def settled(self):
        return sum(row.cost or 0 for row in self.journal.requests())


@pytest.fixture(autouse=True)
def price_date(monkeypatch):
    return set_price_date(monkeypatch)


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    monkeypatch.setattr(limiter, "FIRST_PAUSE", 0.001)
    # A request that a slow machine kept waiting would be told 200 to keep it alive, and lose its own status.
    monkeypatch.setattr(answering, "KEEP_ALIVE_SECONDS", 600)
    with ExitStack() as stack:
        yield Bench(tmp_path, stack)


@pytest.fixture(params=["chat", "responses", "messages", "gemini"])
def wire(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param
