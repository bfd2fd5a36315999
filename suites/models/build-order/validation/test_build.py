import pytest
from build import order


def test_shared_need_comes_once_and_first():
    found = order({"app": ["ui", "db"], "ui": ["libc"], "db": ["libc"]})
    assert (found[0], sorted(found[1:3]), found[3:]) == ("libc", ["db", "ui"], ["app"])


@pytest.mark.parametrize("needs", [{"a": ["a"]}, {"a": ["b"], "b": ["c"], "c": ["a"]}])
def test_cycle_is_refused(needs):
    with pytest.raises(ValueError):  # noqa: PT011 (the task asks for no message)
        order(needs)
