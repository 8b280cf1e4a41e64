import pickle

from guardrail._utils.cache import LRUCache


def test_the_least_recently_used_value_is_evicted():
    cache = LRUCache(2)
    cache.put("a", 1)
    cache.put("b", 2)
    assert cache.get("a") == 1
    cache.put("c", 3)
    assert [cache.get(key) for key in "acb"] == [1, 3, None]


def test_a_pickled_copy_is_empty_and_works():
    cache = LRUCache(2)
    cache.put("a", 1)
    copy = pickle.loads(pickle.dumps(cache))
    copy.put("b", 2)
    assert (copy.get("a"), copy.get("b"), cache.get("b")) == (None, 2, None)
