"""What the paper leaves undone: resolution, noise texture and low-contrast detectability."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence

import jax
import numpy as np
from tqdm.auto import tqdm

from ctjax import metrics
from ctjax.phantoms import CCT189_DISCS, cylinder
from ctjax.physics.geometry import FanBeam
from ctjax.simulation.protocol import Protocol
from ctjax.studies.denoising.denoisers import Denoiser
from ctjax.studies.denoising.discs import Disc, Patches, disc_patches
from ctjax.studies.denoising.sites import Site
from ctjax.sweeping.patients import Patient
from ctjax.sweeping.results import Results

RESOLUTION_DISCS = ((10.0, 15.0), (10.0, 40.0), (10.0, 120.0))
LIVER_LESION = (6.0, -15.0)
_FEWEST_PATCHES = 8  # for the observer's five channels


def uniform_site(
    settings: Mapping[str, Protocol], scanner: FanBeam | str | None, noise_hu: float, kvp: float | None
) -> Site:
    """A 200 mm cylinder of soft tissue, with the full-dose noise that the patients have."""
    volume = cylinder(
        hu=60.0, n_slices=math.ceil(3 * max(p.thickness_mm or 0 for p in settings.values())) | 1
    )
    scan = Patient("cylinder", "cylinder", volume, scanner=scanner, kvp=kvp, noise_hu=noise_hu).scan()
    inner = metrics.Circle(255.5, 255.5, 70.0).mask(volume.hu.shape[1:], volume.pixel_mm[0])
    return Site(dataclasses.replace(scan, liver=np.broadcast_to(inner, volume.hu.shape)), 0.0)


def measure_resolution(
    site: Site,
    settings: Mapping[str, Protocol],
    denoisers: Mapping[str, Denoiser],
    key: jax.Array,
    results: Results,
    *,
    draws: int,
) -> None:
    """TTF50 for each noise draw, which stands in for a patient in the t tests, and the curve of all draws."""
    edges = collections.defaultdict(list)
    for draw in tqdm(range(draws), desc="resolution", unit="draw"):
        own = jax.random.fold_in(key, draw)
        for cell, patches in disc_patches(site, settings, RESOLUTION_DISCS, denoisers, own, apart_mm=24.0):
            for disc, present in patches.present.items():
                edges[*cell, disc, patches.pixel_mm].append(present - patches.absent)
    for (model, setting, (diameter, contrast), pixel_mm), differences in edges.items():
        *singles, whole = (
            metrics.task_transfer_function(difference, pixel_mm, diameter_mm=diameter)
            for difference in (*differences, np.stack(differences))
        )
        for draw, single in enumerate(singles):
            kept = (
                {"ttf50": single.ttf50_per_mm, "contrast_kept": single.contrast_hu / contrast}
                if single
                else {}
            )
            results.add(
                model, setting, f"cylinder-{draw}", {f"{k}_{contrast:g}hu": v for k, v in kept.items()}
            )
        if whole:
            results.arrays[f"ttf/{model}/{setting}/{contrast:g}"] = np.stack(
                [whole.frequency_per_mm, whole.ttf]
            )


def measure_detectability(
    name: str,
    sites: Sequence[Site],
    settings: Mapping[str, Protocol],
    denoisers: Mapping[str, Denoiser],
    key: jax.Array,
    results: Results,
    *,
    draws: int,
) -> None:
    """The observer's d' and the noise spectrum in `name`, "cylinder" or "liver", pooled over the sites."""
    discs, apart_mm = (CCT189_DISCS, 32.0) if name == "cylinder" else ((LIVER_LESION,), 24.0)
    found = collections.defaultdict(list)
    for job in tqdm(range(len(sites) * draws), desc=f"detectability, {name}", unit="draw"):
        own, site = jax.random.fold_in(key, job), sites[job // draws]
        for cell, patches in disc_patches(site, settings, discs, denoisers, own, apart_mm=apart_mm):
            found[cell].append(patches)
    for (model, setting), drawn in found.items():
        repeats = itertools.batched((patches.absent for patches in drawn), draws, strict=True)
        noise = np.concatenate([metrics.noise_from_repeats(np.stack(one)) for one in repeats], 1)
        spectrum = metrics.noise_power_spectrum(noise, drawn[0].pixel_mm)
        results.arrays[f"nps/{model}/{setting}/{name}"] = np.stack(
            [spectrum.frequency_per_mm, spectrum.radial]
        )
        values = {"nps_sd_hu": spectrum.sd_hu, "nps_mean_per_mm": spectrum.mean_frequency_per_mm}
        for scores in (values, *(_observer(drawn, disc) for disc in discs)):
            results.add(model, setting, name, scores)


def _observer(draws: list[Patches], disc: Disc) -> dict[str, float | None]:
    absent = np.concatenate([patches.absent for patches in draws])
    present = np.concatenate([patches.present[disc] for patches in draws])
    if len(absent) < _FEWEST_PATCHES:
        return {}
    channels = metrics.laguerre_gauss_channels(absent.shape, draws[0].pixel_mm, diameter_mm=disc[0])
    found = metrics.hotelling_observer(present, absent, channels, paired=True)
    scores = {"dprime": (found.d_prime, *found.d_prime_interval), "auc": (found.auc, *found.auc_interval)}
    return {
        f"{score}_{disc[0]:g}mm_{abs(disc[1]):g}hu{end}": value
        for score, values in scores.items()
        for end, value in zip(("", "_low", "_high"), values, strict=True)
    }
