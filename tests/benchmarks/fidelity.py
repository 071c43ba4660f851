"""`rescan` against real second scans, beside the Gaussian blur and white noise that fit each scan best.

python -m tests.benchmarks.fidelity [FOLDER]
"""

import sys
from pathlib import Path

import jax
import numpy as np

import ctjax
from tests.simulation import truth

DATA = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[3] / "shared" / "data"
KEY, RNG = jax.random.key(0), np.random.default_rng(0)


def best_gaussian(source, real):
    """A blur or an unsharp mask, by least squares on the answer; then white noise up to the real strength."""
    inside, fits = truth.body(real), []
    for pixels in (0.5, 0.7, 1, 1.4, 2):
        step = truth.blurred(source, pixels) - source
        ours, theirs = (truth.blurred(x, 0.8)[inside] for x in (step, real - source))
        amount = min(ours @ theirs / (ours @ ours), 1)
        fits.append((np.linalg.norm(amount * ours - theirs), source + amount * step))
    made, flat = min(fits, key=lambda fit: fit[0])[1], truth.flat_tissue(real)
    lacking = max(truth.noise_hu(real, flat) ** 2 - truth.noise_hu(made, flat) ** 2, 0)
    return made + RNG.normal(0, lacking**0.5, made.shape)


def kernels(title, source, real, flat, lungs=None, **options):
    ours = ctjax.rescan(source, KEY, **options).hu
    for name, made in ("ctjax", ours), ("Gaussian", best_gaussian(source.hu, real.hu)):
        line = f"{title:28}{name:9} left {truth.left(made, source.hu, real.hu):4.0%}"
        line += f"  noise {truth.noise_hu(made, flat) / truth.noise_hu(real.hu, flat):.2f}"
        if lungs is not None:
            line += f"  LAA-950 {truth.emphysema(made, lungs):.1f} for {truth.emphysema(real.hu, lungs):.1f}"
        print(line)


def doses(name):
    full, quarter = truth.mayo(DATA, name)
    sd = (quarter.hu - full.hu)[truth.body(full.hu)].std()
    white = np.maximum(full.hu + RNG.normal(0, sd, full.hu.shape), -1024)
    for title, made in ("ctjax", ctjax.rescan(truth.untagged(full), KEY, dose=0.25).hu), ("white", white):
        errors = np.abs(list(truth.measure_errors(made, full.hu, quarter.hu).values()))
        strengths = truth.strengths(made, full.hu, quarter.hu).round(2)
        print(
            f"{name:28}{title:9} measures off by {errors.mean():.1%}  strength at 0 to 3 pixels {strengths}"
        )


chest = {name: truth.chest(DATA, name) for name in ("B10f", "B30f", "B50f", "B70f")}
flat, lungs = truth.flat_tissue(chest["B10f"].hu), chest["B30f"].hu
for own, new in ("B50f", "B30f"), ("B70f", "B30f"), ("B30f", "B50f"), ("B30f", "B70f"):
    kernels(f"{own} to {new}", chest[own], chest[new], flat, lungs, kernel=new)
example = truth.untagged(ctjax.read(DATA / "mayo/pairs/L143_B30_3mm/full"))
for own in "B50f", "B70f":
    kernels(f"{own} like another's B30f", chest[own], chest["B30f"], flat, lungs, like=example)

soft, bone, thick = (truth.philips(DATA, name) for name in ("UB-1mm", "YA-1mm", "UB-5mm"))
kernels("YA to UB", bone, soft, truth.flat_tissue(soft.hu), kernel="UB")
kernels("UB to YA", soft, bone, truth.flat_tissue(soft.hu), kernel="YA")
thin = ctjax.rescan(thick, KEY, thickness=1).hu
left = truth.left(thin, truth.interpolated(thick, soft.z_mm), soft.hu)
print(f"5 mm to 1 mm: {left:.0%} of interpolation's error")
print(
    f"1 mm to 5 mm: left {truth.left(ctjax.rescan(soft, KEY, thickness=5).hu, soft.hu[2::5], thick.hu):.0%}"
)
gains = [truth.gain_in_flat_patches(ctjax.rescan(x, KEY, dose=0.25).hu, x.hu) for x in (soft, bone, thick)]
print("the phantom's noise at quarter dose, over its own:", np.round(gains, 2))

for name in truth.MAYO:
    doses(name)
source = ctjax.read(DATA / "body/LIDC-IDRI-0001")
thin = ctjax.rescan(source, KEY, thickness=1.25).hu
print("LAA-950, 2.5 and 1.25 mm: ", [round(truth.emphysema(hu, hu), 1) for hu in (source.hu, thin)])
ratios = [
    truth.coarse_ratio(ctjax.read(path).take(slice(8)), KEY) for path in sorted((DATA / "body").iterdir())
]
print("3 mm pixels, over rescanning first:", np.round(ratios, 2))
