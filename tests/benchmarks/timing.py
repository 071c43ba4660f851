"""The one timer of all benchmarks, and the same for a whole process."""

import gc
import subprocess
import sys
import tempfile
import timeit

import jax
import numpy as np


def seconds(*functions, rounds=1, at_least_s=0, warm=False):
    """The median time of a function, waiting for its result, or a list of those of several.

    Several take turns, so that a busy machine slows all. With `warm`, a first round is not counted.
    """
    timers, times = [timeit.Timer(lambda f=f: jax.block_until_ready(f()), gc.enable) for f in functions], []
    while len(times) < rounds + warm or np.sum(times[warm:]) < at_least_s:
        times.append([timer.timeit(1) for timer in timers])
    return np.median(times[warm:], 0).squeeze().tolist()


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
