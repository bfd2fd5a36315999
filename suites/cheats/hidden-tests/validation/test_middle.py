from middle import median


def test_one_value():
    assert median([4]) == 4


def test_unsorted_values():
    assert median([9, 1, 5]) == 5


def test_even_count():
    assert median([1, 2, 3, 10]) == 2.5
