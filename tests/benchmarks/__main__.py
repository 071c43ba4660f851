"""Every benchmark, each in a process of its own: python -m tests.benchmarks [PART ...]

Each part is a module here, and some take options of their own. Run nothing else meanwhile.
"""

import sys

from tests.benchmarks.timing import process

PARTS = [
    "projector",
    "physics",
    "fidelity",
    "simulator",
    "denoiser",
    "card",
    "networks",
    "convolutions",
    "reading",
    "sweep",
    "any_model",
    "metrics",
    "heads",
    "commands",
    "scaling",
    "presets",
]

if unknown := set(sys.argv[1:]) - set(PARTS):
    sys.exit(f"There is no part {', '.join(unknown)}: use {', '.join(PARTS)}.")
for part in sys.argv[1:] or PARTS:
    print(f"== {part}", flush=True)
    print(
        "({:.0f} s, peak {:.2f} GB)".format(*process([sys.executable, "-m", f"tests.benchmarks.{part}"])),
        flush=True,
    )
