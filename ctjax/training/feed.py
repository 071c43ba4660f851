"""Batches, made ahead of the step that needs them."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from ctjax.training.step import Batch

_AHEAD = 3


class Feed:
    """`batch_fn` of each of `steps` in turn, from a thread."""

    def __init__(self, batch_fn: Callable[[int], Batch], steps: range) -> None:
        self._pool, self._began, self._waited = ThreadPoolExecutor(1), time.perf_counter(), 0.0
        self._batches = self._pool.map(batch_fn, steps, buffersize=_AHEAD)

    def take(self) -> Batch:
        asked = time.perf_counter()
        batch = next(self._batches)
        self._waited += time.perf_counter() - asked
        return batch

    @property
    def waiting(self) -> float:
        """The share of the time so far that was spent waiting for a batch."""
        return self._waited / (time.perf_counter() - self._began)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
