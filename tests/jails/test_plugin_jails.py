import pytest

from pytest_agentbench import Completed, Jail, JailSettings, JailSpec


class Base(Jail):
    @classmethod
    def probe(cls):
        return "1"

    def stop(self):
        pass


class Own(Base):
    def execute(self, argv, stdin, env, timeout, cwd, last):
        return Completed(0, f"{argv[0]} {env['EXTRA']} {env['HTTP_PROXY']}", "")

    def forwarded_port(self, name):
        return super().forwarded_port(name) + 1

    def default_environment(self):
        return super().default_environment() | {"EXTRA": "yes"}

    @classmethod
    def missing_programs(cls, settings, needs):
        return [*super().missing_programs(settings, needs), "more"]


def test_a_jails_overrides_are_used(tmp_path):
    with Own(JailSpec(JailSettings(), tmp_path, tmp_path, forwards={"proxy": print})) as jail:
        assert jail.run(["hello"]).stdout == "hello yes http://127.0.0.1:47802"
    assert jail.closed
    assert Own.missing_programs(JailSettings(), ["x"]) == ["more"]


def test_a_jail_that_cannot_run_a_command_is_refused_at_once(tmp_path):
    with pytest.raises(TypeError, match=r"abstract method '?execute"):
        Base(JailSpec(JailSettings(), tmp_path, tmp_path))
