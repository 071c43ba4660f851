"""The paper's measurements on one patient: similarity to the full dose, noise, and false lesions."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from ctjax import metrics
from ctjax.data.volume import AIR_HU, Volume
from ctjax.simulation.acquisition import in_plane_mm
from ctjax.simulation.chain import Twins
from ctjax.simulation.target import Target
from ctjax.studies.denoising.denoisers import Denoiser, middle
from ctjax.studies.denoising.regions import Feature, Regions, find_regions
from ctjax.studies.denoising.settings import Setting
from ctjax.studies.denoising.sites import Site, stack_at
from ctjax.studies.patients import Scan
from ctjax.sweeping.results import Results

WINDOW = "abdomen"
CLOSE_UP_MM = 60.0


class _View(NamedTuple):
    """One site at one setting."""

    images: dict[str, np.ndarray]  # "full", "input", and each denoiser's
    scanned: np.ndarray
    circle: np.ndarray
    liver: np.ndarray


def measure_quality(
    scan: Scan,
    sites: Sequence[Site],
    settings: Sequence[Setting],
    denoisers: Mapping[str, Denoiser],
    key: jax.Array,
    results: Results,
) -> None:
    """Adds the patient's rows, pooled over its sites, and pictures of the first site."""
    views = collections.defaultdict(list)
    for number, site in enumerate(sites):
        regions = find_regions(scan, site, settings[0].protocol.thickness_mm or 0)
        placed = place(scan, site, settings, center_mm=regions.center_mm)
        pairs = scan.twins(jax.random.fold_in(key, number), [setting.protocol for setting in placed])
        feature = None if number else regions.feature()
        for setting, pair in zip(placed, pairs, strict=True):
            views[setting.name].append(view := _view(pair, regions, denoisers))
            if feature:
                _keep_pictures(results, scan.subject, setting.name, view, pair.full, feature)
    for setting in settings:
        if setting.name in views:
            pixel_mm = (setting.protocol.fov_mm or 0) / (setting.protocol.matrix or 1)
            for model, values in _scores(views[setting.name], pixel_mm).items():
                results.add(model, setting.name, scan.subject, values)
    results.notes += _notes(scan, sites[0], settings, views)


def place(scan: Scan, site: Site, settings: Sequence[Setting], **changes: object) -> list[Setting]:
    """The settings that the scan is long enough for, moved to the site."""
    return [
        Setting(name, dataclasses.replace(protocol, z_mm=z_mm, **changes))  # type: ignore[arg-type]
        for name, protocol in settings
        if (z_mm := stack_at(scan.volume, site, protocol.thickness_mm or 0))
    ]


def _view(pair: Twins, regions: Regions, denoisers: Mapping[str, Denoiser]) -> _View:
    full, low = pair
    images = {"full": middle(full), "input": middle(low)} | {name: f(low) for name, f in denoisers.items()}
    scanned = np.ones_like(images["full"], bool) if full.padding is None else ~full.padding[len(full.hu) // 2]
    return _View(images, scanned, regions.circle_in(full) & scanned, regions.liver_in(full))


def _scores(views: list[_View], pixel_mm: float) -> dict[str, dict[str, float | None]]:
    images = {name: np.stack([view.images[name] for view in views]) for name in views[0].images}
    scanned, circle, liver = np.stack([view[1:] for view in views], 1)
    full, low = images.pop("full"), images["input"]
    uniform = circle.sum((1, 2)).max() > 1
    scores: dict[str, dict[str, float | None]] = {
        "full": {"noise_hu": metrics.noise_sd(full, circle)} if uniform else {}
    }
    for name, image in images.items():
        scores[name] = {
            "rmse_hu": metrics.rmse(image, full, mask=scanned),
            "nrmse": metrics.nrmse(image, low, full, mask=scanned),
            "psnr_db": metrics.psnr(image, full, window=WINDOW, mask=scanned),
            "ssim": metrics.ssim(image, full, window=WINDOW, mask=scanned),
        }
        if uniform:
            scores[name]["noise_hu"] = metrics.noise_sd(image, circle)
            scores[name]["noise_reduction"] = metrics.noise_reduction(image, low, circle)
        if liver.any():
            scores[name]["false_lesions"] = metrics.false_lesions(
                image, liver, pixel_mm, reference=full
            ).per_100_cm2
    return scores


def _keep_pictures(
    results: Results, subject: str, setting: str, view: _View, image: Volume, feature: Feature
) -> None:
    """Whole slices at the baseline, and at every setting a close-up around the feature."""
    half = round(CLOSE_UP_MM / 2 / image.pixel_mm[0])
    row, col = np.round(in_plane_mm(image, feature[:2]) / image.pixel_mm).astype(int)
    in_view = 0 <= min(row, col) <= max(row, col) < len(view.scanned)
    for name, hu in view.images.items():
        if in_view:
            close_up = np.pad(hu, half, constant_values=AIR_HU)[
                row : row + 2 * half + 1, col : col + 2 * half + 1
            ]
            results.arrays[f"close-up/{subject}/{setting}/{name}"] = close_up.astype(np.float16)
        if setting == "baseline":
            results.arrays[f"slice/{subject}/{name}"] = hu.astype(np.float16)
    if setting == "baseline":
        results.arrays[f"regions/{subject}"] = np.stack([view.circle, view.liver])
        results.arrays[f"feature/{subject}"] = np.array(feature.clarity)


def _notes(
    scan: Scan, site: Site, settings: Sequence[Setting], views: Mapping[str, list[_View]]
) -> list[str]:
    placed = place(scan, site, settings)
    thinner = [name for name, p in placed if (p.thickness_mm or 0) < scan.volume.thickness_mm - 0.05]
    sharper = [name for name, p in placed if Target(scan.volume, scan.acquisition, p).sharper_than_source]
    findings = {
        "is too short for {}, and sits that out": [name for name, _ in settings if name not in views],
        f"is {scan.volume.thickness_mm:g} mm thick, too thick to show the anatomy of {{}}": thinner,
        "is too smooth to show the anatomy of {}": [
            "any setting at the baseline's kernel",
            *(name for name in sharper if name.startswith("kernel")),
        ]
        if "baseline" in sharper
        else sharper,
    }
    notes = [text.format(", ".join(names)) for text, names in findings.items() if names]
    facts = {
        "has no adjacent slices, so each slice stands in for its neighbours": site.depth == 1,
        "has a real low-dose series, which gives the noise at the baseline's dose": scan.measured is not None,
        "has no uniform region to measure noise in": not any(view.circle.any() for view in views["baseline"]),
        "has no uniform liver to count false lesions in": not any(
            view.liver.any() for view in views["baseline"]
        ),
    }
    return [f"{scan.subject} {note}." for note in (*notes, *(fact for fact, holds in facts.items() if holds))]
