"""A paid provider's stand-in: a real HTTP server on loopback that keeps its own bill."""

from pathlib import Path

from pytest_agentbench.gateway.scripted.script import FunctionScript, load_script
from pytest_agentbench.gateway.scripted.server import RATES, ScriptedServer
from pytest_agentbench.gateway.scripted.steps import Limits

KEY = "sk-planted-0123456789abcdefghij"
KEY_VARIABLE = "UPSTREAM_KEY"


class Upstream(ScriptedServer):
    """A context manager with `url`, `key`, `tally`, `requests` and `most_at_once`.

    `script` is a script's path, a function `reply(conversation)`, or one step for every request. As a
    real provider would not, it does not know a request's task, arm or trial: match on the prompt.
    """

    def __init__(self, script=None, *, key=KEY, rates=RATES, **limits):
        if script is None or isinstance(script, Path):
            loaded = load_script(script)
        else:
            loaded = FunctionScript(Path(__file__), script if callable(script) else lambda _: script)
        loaded.limits = Limits(**limits) if limits else loaded.limits
        super().__init__(loaded, key, rates)

    def model(self, api="openai", **more):
        """An entry for a suite's `models`. The test sets KEY_VARIABLE to `key`."""
        entry = {"id": "paid-1", "api": api, "base_url": self.url, "api_key_env": KEY_VARIABLE}
        return entry | {"price": self.rates, "retry_for": 0} | more
