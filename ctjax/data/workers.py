"""Worker processes that are safe beside JAX, where forking is not, and need no `__main__` guard."""

import functools
import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from concurrent.futures.process import BrokenProcessPool
from typing import Any

_IDLE_SECONDS = 60
_lock = threading.Lock()


@functools.cache
def count() -> int:
    import loky  # on use: reading one plain series needs no worker

    return min(loky.cpu_count(), 16)


def isolated[T](function: Callable[[], T]) -> T:
    """Calls `function` in a worker, so that a crash in C code raises BrokenProcessPool here."""
    if multiprocessing.current_process().daemon:  # a data loader's worker, which may not have children
        return function()
    try:
        return _submit(function).result()
    except BrokenProcessPool:  # the pool is shared, so the crash may be another call's
        with _new_pool(1) as alone:
            return alone.submit(function).result()


def parallel_map[T](function: Callable[[Any], T], items: Iterable) -> Iterator[T]:
    """Like `map`, in workers, with only a few results waiting at a time."""
    if count() == 1 or multiprocessing.current_process().daemon:
        yield from map(function, items)
        return
    pending: deque[Future] = deque()
    for item in items:
        pending.append(_submit(functools.partial(function, item)))
        if len(pending) > 3 * count():
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _submit(function: Callable) -> Future:
    with _lock:
        try:
            return _shared_pool(os.getpid()).submit(function)
        except BrokenProcessPool:
            _shared_pool.cache_clear()
            return _shared_pool(os.getpid()).submit(function)


@functools.cache
def _shared_pool(_process: int) -> Executor:
    """One for all threads; loky's own reusable pool is one for each."""
    return _new_pool(count())


def _new_pool(n_workers: int) -> Executor:
    import loky

    def hush() -> None:  # nested, so that it travels by value and a worker need not import ctjax for it
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # errors come back as exceptions; crash dumps need not

    return loky.ProcessPoolExecutor(n_workers, timeout=_IDLE_SECONDS, initializer=hush)
