import pytest

from pytest_agentbench.run.rpc import RpcCall, RpcClient, RpcProxy, answer, remote


class Counter:
    def add(self, number, *, to=1):
        return number + to

    def undeclared(self):
        return "reached"


class CounterProxy(RpcProxy):
    add = remote(Counter.add)


def test_only_declared_calls_reach_the_controller_and_their_errors_come_back():
    client = RpcClient(lambda message: client.deliver(answer(message, {CounterProxy: Counter()})))
    assert CounterProxy(client).add(2, to=3) == 5
    with pytest.raises(TypeError):
        CounterProxy(client).add(None)
    with pytest.raises(KeyError, match="undeclared"):
        client.call(RpcCall(CounterProxy, "undeclared", (), {}))
