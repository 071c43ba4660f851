"""Time and memory of a triage run against the number of studies: python -m tests.benchmarks.scaling

The heads are synthetic and coarse, and the network small, so that whatever grows with the cohort shows.
"""

import tempfile
from pathlib import Path

from tests.benchmarks.commands import timed

FIELDS = {"arms": "windows", "frame.matrix": 64, "train.epochs": 1, "data.error_heads": 1}
FIELDS |= {"stress.dose": "", "stress.every_nth_view": ""}

if __name__ == "__main__":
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
            cache_gb = sum(path.stat().st_size for path in Path(name).glob(f"{number}/cache/*/*")) / 1e9
            if number:
                print(
                    f"{count} studies: {took_s:.0f} s, peak {peak_gb:.2f} GB, {cache_gb:.2f} GB of inputs",
                    flush=True,
                )
