"""The quick presets from a cold start: python -m tests.benchmarks.presets [CONFIG:PRESET ...]"""

import re
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.commands import timed

if __name__ == "__main__":
    for preset in sys.argv[1:] or ["denoise:quick", "triage:quick", "robust:quick"]:
        with tempfile.TemporaryDirectory() as name, (log := Path(name, "log.txt")).open("w") as errors:
            took_s, peak_gb = timed(["run", preset, "--workdir", "run"], Path(name), stderr=errors)
            waiting = max(map(int, re.findall(r"waiting=(\d+)%", log.read_text())))
        print(
            f"{preset}: {took_s / 60:.1f} min, peak {peak_gb:.2f} GB, waits for data {waiting}% at most",
            flush=True,
        )
