"""The clocks that the benchmarks share."""

import os
import statistics
import subprocess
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


def in_turns(*functions, rounds, at_least_s=0):
    """Each function's median time. They take turns, so that a busy machine slows all."""
    times = []
    while len(times) < rounds or sum(map(sum, times)) < at_least_s:
        times.append([seconds(function) for function in functions])
    return [statistics.median(own) for own in zip(*times, strict=True)]


def process(words, **options):
    """Runs a command, and gives its seconds and its peak memory in GB."""
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(list(map(str, words)), **options).pid, 0)
    if status:
        raise RuntimeError(f"failed: {words}")
    return time.perf_counter() - start, usage.ru_maxrss / 1e6
