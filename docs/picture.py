"""Draws the README's picture from a synthetic abdomen: python docs/picture.py"""

from pathlib import Path

import jax
import matplotlib.pyplot as plt

import ctjax

PROTOCOLS = {
    "FOV 380 mm, D30, 3 mm": ctjax.Protocol(0.25, 380, "D30", 3, matrix=512),
    "FOV 150 mm, D20, 3 mm": ctjax.Protocol(0.25, 150, "D20", 3, center_mm=(-45, 5), matrix=512),
    "FOV 275 mm, D45, 1 mm": ctjax.Protocol(0.25, 275, "D45", 1, matrix=512),
}

truth = ctjax.phantoms.abdomen(9001, n_slices=9).volume  # not one that the model was trained on
scans = ctjax.twins(truth, ctjax.phantom_acquisition(truth), jax.random.key(0), list(PROTOCOLS.values()))
figure, axes = plt.subplots(2, 3, figsize=(9, 6.3), layout="constrained")
for column, name, (_, low) in zip(axes.T, PROTOCOLS, scans, strict=True):
    column[0].set_title(name, fontsize=11)
    for axis, volume in zip(column, (low, ctjax.denoise(low)), strict=True):
        axis.imshow(volume.hu[len(volume.hu) // 2], "gray", vmin=-160, vmax=240)
        axis.set(xticks=[], yticks=[])
axes[0, 0].set_ylabel("synthetic, quarter dose", fontsize=11)
axes[1, 0].set_ylabel("ctjax denoise", fontsize=11)
figure.savefig(Path(__file__).with_suffix(".jpg"), dpi=110, pil_kwargs={"quality": 88})
