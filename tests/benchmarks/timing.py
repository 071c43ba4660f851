"""The clocks that the benchmarks share."""

import statistics
import subprocess
import sys
import tempfile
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


# A child inherits its parent's peak, so a small process stands between.
_WATCHER = """
import pathlib, resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[2:], check=True)
peak_gb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
pathlib.Path(sys.argv[1]).write_text(f"{time.perf_counter() - start} {peak_gb}")
"""


def process(words, **options):
    """Runs a command, and gives its seconds and its peak memory in GB."""
    with tempfile.NamedTemporaryFile() as result:
        subprocess.run([sys.executable, "-c", _WATCHER, result.name, *map(str, words)], check=True, **options)
        return tuple(map(float, result.read().split()))
