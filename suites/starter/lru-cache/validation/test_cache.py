from cache import Cache


def filled():
    cache = Cache(2)
    cache.put("a", 1)
    cache.put("b", 2)
    return cache


def test_reading_keeps_a_key():
    cache = filled()
    cache.get("a")
    cache.put("c", 3)
    assert [cache.get(key) for key in "abc"] == [1, None, 3]


def test_writing_a_key_again_drops_no_other():
    cache = filled()
    cache.put("b", 5)
    assert [cache.get(key) for key in "ab"] == [1, 5]
