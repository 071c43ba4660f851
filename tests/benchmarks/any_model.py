"""`ctjax sweep`: python -m tests.benchmarks.any_model [time|memory|kernels|rates|demo ...]"""

import dataclasses
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import ctjax
from ctjax.sweeping.adapters import builtin
from ctjax.sweeping.verdicts import judge
from tests.benchmarks.timing import process, seconds
from tests.sweeping import cohorts

DATA = Path(__file__).parents[3] / "shared" / "data"
SWEEP = [sys.executable, "-m", "ctjax", "sweep"]
KERNELS = ("B10f", "B50f", "B70f")


def own_time(folder):
    """Ten settings of 60 real slices. A model that sleeps stands for one on a GPU."""
    scans, asked = [DATA / "body/HCC_005", DATA / "body/HCC_006"], []
    vary = {"dose": (0.5, 0.25, 0.1), "kernel": ("B20f", "B70f"), "thickness": (5, 7.5), "fov": (320, 450)}

    def run(slice_s):
        def model(volume):
            asked.append(len(volume.hu))
            time.sleep(slice_s * len(volume.hu))
            return volume.hu > 200

        asked.clear()
        return seconds(lambda: ctjax.sweep(model, scans, jax.random.key(0), vary=vary) and None)

    for slice_s in (0, 0, 0.05):  # the first compiles
        took, slices = run(slice_s), sum(asked)
        own = took - slice_s * slices
        print(
            f"model {slice_s} s a slice: adds {1e3 * own / slices:.0f} ms, {own / took:.0%} of {took:.0f} s"
        )


def memory(folder):
    for count in (10, 1000):
        for seed in range(count):
            hu = np.tile(cohorts.scan(seed % 5).hu[:4], (1, 2, 2)) + np.random.default_rng(seed).normal(
                0, 3, (4, 128, 128)
            )
            cohorts.save_ras(hu, folder / str(count) / f"p{seed}.nii")
        words = [
            *SWEEP,
            folder / str(count),
            "--model",
            "threshold",
            "--vary",
            "dose=0.25",
            "--photons",
            "2e4",
        ]
        took, peak_gb = process(
            [*words, "--workdir", folder / f"run{count}"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        print(f"{count} scans: {took:.0f} s, peak {peak_gb:.2f} GB")


def chest(kernel):
    """Two of the files' headers lack the pixels' true size."""
    hu = ctjax.read(DATA / "kernels/siemens-chest" / f"{kernel}.mha").hu
    return dataclasses.replace(
        ctjax.Volume.from_array(hu, (1, 0.693359, 0.693359)), header=ctjax.data.Header(kernel=kernel)
    )


def drifts(model, metric):
    """From B30f to each other kernel: as a sweep predicts it, and between the real images."""
    results = ctjax.sweep({"m": model}, [chest("B30f")], jax.random.key(0), vary={"kernel": KERNELS})
    predicted = {row["setting"]: row["change"] for row in results.verdicts if row["metric"] == metric}
    first = model(chest("B30f"))

    def real(answer):
        if metric.startswith("dice"):
            return 2 * (answer & first).sum() / (answer.sum() + first.sum()) - 1
        return answer[metric] - first[metric]

    return {kernel: (predicted[f"kernel={kernel}"], real(model(chest(kernel)))) for kernel in KERNELS}


def kernels(folder):
    from tests.benchmarks import lungs

    net = lungs.trained(ctjax.read(DATA / "body/LIDC-IDRI-0001").hu[::4])
    for name, model, metric in [
        ("LAA-950", builtin.emphysema, "laa950"),
        ("15th percentile", builtin.emphysema, "perc15_hu"),
        ("Dice of soft tissue by threshold", lambda volume: builtin.threshold(volume) == 2, "dice:1"),
        ("Dice of the lung network", lambda volume: (lungs.logits(net, volume.hu) > 0).numpy(), "dice:1"),
    ]:
        print(name, *(f"| {k} {a:+.3g}, real {b:+.3g}" for k, (a, b) in drifts(model, metric).items()))


def rates(folder):
    """The true mean change is at the tolerance, where wrong verdicts are likeliest."""
    rng = np.random.default_rng(0)
    for name, draw in {
        "normal": lambda n: rng.normal(1, 0.5, n),
        "exponential": rng.standard_exponential,
    }.items():
        for n in (5, 20, 100):
            verdicts = [judge(draw(n), 1.0, "greater").verdict for _ in range(10_000)]
            print(
                f"{name}, {n} patients:", *(f"{v} {verdicts.count(v) / 100:.1f}%" for v in ("holds", "fails"))
            )


def demo(folder):
    options = {
        "stdout": subprocess.DEVNULL,
        "env": os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "jax")},
    }
    print(
        "demo, with nothing compiled: {:.0f} s, peak {:.2f} GB".format(
            *process([*SWEEP, "--workdir", folder / "run"], **options)
        )
    )


if __name__ == "__main__":
    parts = {"time": own_time, "memory": memory, "kernels": kernels, "rates": rates, "demo": demo}
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as temporary:
            parts[part](Path(temporary))
