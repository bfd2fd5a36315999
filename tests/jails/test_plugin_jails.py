import pytest

from pytest_agentbench import Completed, Jail, JailSettings, JailSpec


class Base(Jail):
    @classmethod
    def probe(cls):
        return "1"

    def stop(self):
        pass


class Today(Base):
    def execute(self, argv, stdin, env, timeout, cwd, last):
        return Completed(0, f"{argv[0]} {env['EXTRA']} {env['HTTP_PROXY']}", "")

    def forwarded_port(self, name):
        return super().forwarded_port(name) + 1

    def default_environment(self):
        return super().default_environment() | {"EXTRA": "yes"}

    @classmethod
    def missing_programs(cls, settings, needs):
        return [*super().missing_programs(settings, needs), "more"]


class Released(Base):
    def _execute(self, argv, stdin, env, timeout, cwd, last):
        assert not self._closed
        return Completed(0, f"{argv[0]} {env['EXTRA']} {env['HTTP_PROXY']}", "")

    def _port(self, door):
        assert door in self.spec.doors
        return super()._port(door) + 1

    def _environment(self):
        return super()._environment() | {"EXTRA": "yes"}

    @classmethod
    def lacks(cls, settings, needs):
        return [*super().lacks(settings, needs), "more"]


class WithItsOwnExecute(Released):
    def execute(self, script):
        raise AssertionError("this one is not ours to call")

    def _execute(self, *arguments):
        return super()._execute(*arguments)


@pytest.mark.parametrize("kind", [Today, Released, WithItsOwnExecute])
def test_overrides_are_used_under_either_name(kind, tmp_path):
    with kind(JailSpec(JailSettings(), tmp_path, tmp_path, forwards={"proxy": print})) as jail:
        assert jail.run(["hello"]).stdout == "hello yes http://127.0.0.1:47802"
    assert jail.closed
    assert kind.missing_programs(JailSettings(), ["x"]) == kind.lacks(JailSettings(), ["x"]) == ["more"]


def test_a_jail_that_cannot_run_a_command_is_refused_by_the_public_name(tmp_path):
    with pytest.raises(TypeError, match=r"abstract method '?execute"):
        Base(JailSpec(JailSettings(), tmp_path, tmp_path))
