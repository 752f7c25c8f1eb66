import itertools
import os
import threading

import pytest

from gainjax import threads


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 2, 4, 6}, raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 4)


def yield_then_raise(items):
    yield from items
    raise KeyError


def test_map_runs_one_item_per_core_concurrently():
    barrier = threading.Barrier(4, timeout=30)
    assert list(threads.map_in_threads(lambda item: (barrier.wait(), -item)[1], range(8))) == list(range(0, -8, -1))


def test_map_reads_bounded_number_of_items_ahead():
    items = itertools.count()
    assert next(threads.map_in_threads(str, items)) == "0"
    assert next(items) == 5


@pytest.mark.parametrize("thread_count", [1, 4])
def test_map_raises_errors_in_item_order(thread_count):
    with pytest.raises(ZeroDivisionError):
        list(threads.map_in_threads(lambda item: 1 / item, yield_then_raise([1, 0]), thread_count))


def test_prefetch_yields_all_items_before_raising():
    items = threads.prefetch_items(yield_then_raise([None, 0, 1]))
    assert list(itertools.islice(items, 3)) == [None, 0, 1]
    with pytest.raises(KeyError):
        next(items)


def test_chain_stops_infinite_iterable_after_error():
    with pytest.raises(KeyError):
        list(threads.chain_in_threads([range(3), yield_then_raise([]), itertools.repeat(0)]))


def test_threads_are_allocated_in_proportion_to_workload():
    assert threads.allocate_threads([70, 25, 5, 0]) == [4, 2, 1, 1]
