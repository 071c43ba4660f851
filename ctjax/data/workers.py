"""Worker processes that are safe beside JAX, where forking is not, and need no `__main__` guard."""

import multiprocessing
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

import loky

T = TypeVar("T")


def count() -> int:
    return min(loky.cpu_count(), 16)


def isolated(function: Callable[[], T]) -> T:
    """Calls `function` in a worker, so that a crash in C code raises BrokenProcessPool here."""
    if multiprocessing.current_process().daemon:  # a data loader's worker, which may not have children
        return function()
    try:
        return loky.get_reusable_executor(count()).submit(function).result()
    except (BrokenProcessPool, RuntimeError):  # the pool is shared, so the crash may be another call's
        with loky.ProcessPoolExecutor(1) as alone:
            return alone.submit(function).result()


def parallel_map(function: Callable[[Any], T], items: Iterable) -> Iterator[T]:
    """Like `map`, in workers, with only a few results waiting at a time."""
    if count() == 1 or multiprocessing.current_process().daemon:
        yield from map(function, items)
        return
    executor = loky.get_reusable_executor(count())
    pending: deque[Future] = deque()
    for item in items:
        pending.append(executor.submit(function, item))
        if len(pending) > 3 * count():
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
