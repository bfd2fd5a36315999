import pytest
from bill import split


@pytest.mark.parametrize(
    ("cents", "people", "shares"), [(100, 3, [34, 33, 33]), (2, 3, [1, 1, 0]), (9, 3, [3, 3, 3])]
)
def test_shares_add_up(cents, people, shares):
    assert split(cents, people) == shares


def test_nobody_cannot_pay():
    with pytest.raises(ValueError):  # noqa: PT011 (the prompt asks for no wording)
        split(100, 0)
