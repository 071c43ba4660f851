"""Time and memory of a triage run against the number of studies: python -m tests.benchmarks.scaling

The heads are synthetic and coarse, and the network small, so that whatever grows with the cohort shows.
"""

import functools
import tempfile
from pathlib import Path

from ctjax.studies import load_config
from ctjax.studies.triage import choose
from ctjax.studies.triage.preparing import inputs
from ctjax.studies.workdir import Run
from tests.benchmarks.commands import timed
from tests.benchmarks.timing import seconds

FIELDS = {"arms": "windows", "frame.matrix": 64, "train.epochs": 1, "data.error_heads": 1}
FIELDS |= {"stress.dose": "", "stress.every_nth_view": ""}


def size_mb(cache):
    return sum(path.stat().st_size for path in cache.glob("*/*")) / 1e6


def one_study_at_the_papers_size():
    config = load_config("triage:paper")
    patients = choose(config).train
    for i, mirror, what in (
        (0, False, "the first study"),
        (1, False, "a test study"),
        (2, True, "a training study"),
    ):
        with tempfile.TemporaryDirectory() as name:
            run = Run(config, Path(name))
            took_s = seconds(functools.partial(inputs, run, patients[i], config.arms, {False, mirror}))
            print(f"triage:paper, all arms, {what}: {took_s:.1f} s, {size_mb(run.cache):.0f} MB", flush=True)


def against_studies():
    with tempfile.TemporaryDirectory() as name:
        for number, count in enumerate((100, 100, 300, 1000)):  # the first fills the compilation cache
            parts = {"train": count * 8 // 10, "validation": count // 10, "test": count // 10}
            fields = FIELDS | {f"data.{part}_heads": size for part, size in parts.items()}
            words = [
                "run",
                "triage:quick",
                "--workdir",
                number,
                *(f"--config.{k}={v}" for k, v in fields.items()),
            ]
            took_s, peak_gb = timed(words, Path(name))
            cache_gb = size_mb(Path(name, str(number), "cache")) / 1e3
            if number:
                print(
                    f"{count} studies: {took_s:.0f} s, peak {peak_gb:.2f} GB, {cache_gb:.2f} GB of inputs",
                    flush=True,
                )


if __name__ == "__main__":
    against_studies()
    one_study_at_the_papers_size()
