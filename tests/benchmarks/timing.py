"""The clock that the benchmarks share."""

import statistics
import time

import jax


def seconds(function, repeats=1):
    """The median time of `function()`, waiting for its result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        jax.block_until_ready(function())
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def warm_ms(function, repeats=5):
    seconds(function)
    return 1e3 * seconds(function, repeats)
