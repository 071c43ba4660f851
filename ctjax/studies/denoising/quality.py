"""The paper's measurements on one patient: similarity to the full dose, noise, and false lesions."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from ctjax.data.volume import AIR_HU, Volume
from ctjax.metrics import noise_sd
from ctjax.simulation.protocol import Protocol
from ctjax.simulation.rays import in_plane_mm
from ctjax.simulation.rescanning import Twins
from ctjax.studies.denoising.denoisers import Denoiser, middle
from ctjax.studies.denoising.sites import Feature, Site
from ctjax.sweeping.engine import Cell
from ctjax.sweeping.scoring.images import image_scores
from ctjax.sweeping.store import Found

CLOSE_UP_MM = 60.0


class View(NamedTuple):
    """One patient at one setting: a denoiser's input at each site, and arrays (site, row, col)."""

    stacks: list[Volume]
    full: np.ndarray
    scanned: np.ndarray
    circle: np.ndarray
    liver: np.ndarray
    feature: Feature
    notes: list[str]


def views(sites: Sequence[Site], settings: Mapping[str, Protocol], key: jax.Array) -> dict[str, View]:
    """By setting, for those that the scan is long enough for."""
    pairs = [site.twins(jax.random.fold_in(key, i), settings, site.center_mm) for i, site in enumerate(sites)]
    made = {name: [(s, p[name]) for s, p in zip(sites, pairs, strict=True) if name in p] for name in settings}
    found = {name: _view(own) for name, own in made.items() if own}
    found["baseline"].notes.extend(_notes(sites[0], settings, found))
    return found


def _view(made: list[tuple[Site, Twins]]) -> View:
    fulls = [pair.full for _, pair in made]
    scanned = np.stack(
        [np.ones(f.hu.shape[1:], bool) if f.padding is None else ~middle(f.padding) for f in fulls]
    )
    circle, liver = np.stack([(site.circle_in(full), site.liver_in(full)) for site, (full, _) in made], 1)
    full, stacks = np.stack([middle(full.hu) for full in fulls]), [pair.low for _, pair in made]
    return View(stacks, full, scanned, circle & scanned, liver, made[0][0].feature, [])


def measure(cell: Cell, denoisers: Mapping[str, Denoiser]) -> Found:
    """Pooled over the sites, with pictures of the first. Model "full" is the full dose itself."""
    stacks, full, scanned, circle, liver, _, notes = cell.view
    if cell.model == "full":
        noise_hu = noise_sd(full, circle) if circle.sum((1, 2)).max() > 1 else None
        partly = {"partly_simulated": 1} if stacks[0].header.partial else {}
        return Found({"noise_hu": noise_hu, **partly}, _pictures(cell, full[0]), notes)
    images, low = (np.stack([*map(denoisers[name], stacks)]) for name in (cell.model, "input"))
    scores = image_scores(images, low, full, scanned, circle, liver, stacks[0].pixel_mm[0])
    return Found(scores, _pictures(cell, images[0]))


def _pictures(cell: Cell, hu: np.ndarray) -> dict[str, np.ndarray]:
    """The whole slice at the baseline, and at every setting a close-up around the feature."""
    view, name, image, pictures = cell.view, cell.patient.name, cell.view.stacks[0], {}
    half = round(CLOSE_UP_MM / 2 / image.pixel_mm[0])
    row, col = np.round(in_plane_mm(image, view.feature[:2]) / image.pixel_mm).astype(int)
    if 0 <= min(row, col) <= max(row, col) < len(hu):
        close_up = np.pad(hu, half, constant_values=AIR_HU)[row:, col:][: 2 * half + 1, : 2 * half + 1]
        pictures[f"close-up/{name}/{cell.setting}/{cell.model}"] = close_up.astype(np.float16)
    if cell.setting == "baseline":
        pictures[f"slice/{name}/{cell.model}"] = hu.astype(np.float16)
        pictures[f"regions/{name}"] = np.stack([view.circle[0], view.liver[0]])
        pictures[f"feature/{name}"] = np.array(view.feature.clarity)
    return pictures


def _notes(site: Site, settings: Mapping[str, Protocol], found: Mapping[str, View]) -> list[str]:
    scan, own_mm, baseline = site.scan, site.scan.volume.thickness_mm, found["baseline"]
    thinner, sharper = (
        [name for name, view in found.items() if variable in view.stacks[0].header.partial]
        for variable in ("thickness", "kernel")
    )
    if "baseline" in sharper:
        sharper = ["any setting at the baseline's kernel", *(n for n in sharper if n.startswith("kernel"))]
    notes = {
        "is too short for {}, and sits that out": ", ".join(name for name in settings if name not in found),
        f"is {own_mm:g} mm thick, too thick to show the anatomy of {{}}": ", ".join(thinner),
        "is too smooth to show the anatomy of {}": ", ".join(sharper),
        "has no adjacent slices, so each slice stands in for its neighbours": site.depth == 1,
        "has a real low-dose series, which gives the noise at dose {:g}": scan.measured
        and scan.measured.header.dose_fraction,
        "has no uniform region to measure noise in": not baseline.circle.any(),
        "has no uniform liver to count false lesions in": not baseline.liver.any(),
    }
    return [f"{scan.name} {text.format(value)}." for text, value in notes.items() if value]
