"""Ordered iteration over thread pools with one thread per available core."""

import collections
import itertools
import math
import os
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def get_thread_count() -> int:
    """Returns the number of cores that this process may run on, which on Linux follows its CPU affinity."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def allocate_threads(workloads: Sequence[int]) -> list[int]:
    """Returns a thread count for each of several concurrent jobs, in proportion to its entry in `workloads`.

    The cores are oversubscribed twofold, so that they stay busy while the last jobs finish.
    """
    thread_count, total = get_thread_count(), max(sum(workloads), 1)
    return [min(max(math.ceil(2 * thread_count * workload / total), 1), thread_count) for workload in workloads]


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int | None = None
) -> Generator[Result]:
    """Lazily yields `function(item)` for each of `items`, in order.

    At most `thread_count + 1` items are submitted but not yet yielded, which bounds the memory. Exceptions of
    `function` and of `items` are raised in item order, as by `map`, so they do not depend on the thread count.

    Args:
      thread_count: Defaults to `get_thread_count()`. With 1, `function` runs in the calling thread.
    """
    thread_count = thread_count or get_thread_count()
    if thread_count == 1:
        yield from map(function, items)
        return
    pending: collections.deque[Future[Result]] = collections.deque()
    with ThreadPoolExecutor(thread_count) as pool:
        for future in _submit_items(pool, function, items):
            pending.append(future)
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def prefetch_items(items: Iterable[Item]) -> Iterator[Item]:
    """Yields `items`, while a background thread produces the next one."""
    iterator = iter(items)

    def read_next() -> list[Item]:
        return list(itertools.islice(iterator, 1))

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(read_next)
        while next_items := future.result():
            future = pool.submit(read_next)
            yield from next_items


def chain_in_threads(iterables: Iterable[Iterable[Item]]) -> Iterator[Item]:
    """Yields the items of all `iterables` in order, while threads exhaust the iterables concurrently.

    All items may be in memory at once. After an exception, each thread stops at its next item.
    """
    is_stopped = threading.Event()

    def collect_items(items: Iterable[Item]) -> list[Item]:
        return list(itertools.takewhile(lambda _: not is_stopped.is_set(), items))

    with ThreadPoolExecutor(get_thread_count()) as pool:
        try:
            yield from itertools.chain.from_iterable(pool.map(collect_items, iterables))
        finally:
            is_stopped.set()
            pool.shutdown(cancel_futures=True)


def _submit_items(
    pool: ThreadPoolExecutor, function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Future[Result]]:
    """Yields a future per item. An exception of `items` becomes a last, failed future."""
    try:
        for item in items:
            yield pool.submit(function, item)
    except Exception as error:
        failed_future: Future[Result] = Future()
        failed_future.set_exception(error)
        yield failed_future
